"""The real settings. conftest.py starts PostgreSQL and Redis, and fills in where they are."""

import os
import socket

for name in [name for name in os.environ if name.startswith("MOORAGE_") and "_TEST_" not in name]:
    del os.environ[name]
os.environ.update(
    MOORAGE_SECRET_KEY="only for tests",
    MOORAGE_URL_BASE="http://localhost",
    MOORAGE_DATABASE_URL="postgres:///moorage",
    MOORAGE_REDIS_URL="unix:///nonexistent",
    MOORAGE_SLURM_TIMEOUT="15",
    MOORAGE_PAGE_REQUESTS_PER_MINUTE="1000000",
    MOORAGE_STAFF_MFA="false",
    MOORAGE_ALLOWED_HOSTS="testserver",
)

from portal.settings import *  # noqa: E402, F403
from portal.settings import DATABASES  # noqa: E402

for name in [name for name in os.environ if name.startswith("MOORAGE_") and "_TEST_" not in name]:
    del os.environ[name]

DATABASES["default"]["HOST"] = "/nonexistent"
# Without a server, `makemigrations --check` would wait for the pool to give up.
DATABASES["default"]["OPTIONS"]["pool"] = False
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

# Only the tests of the real model ask the real hub. The rest get a port of ours on which nothing listens.
REAL_HUB = os.environ.setdefault("MOORAGE_TEST_HUB", os.environ.get("HF_ENDPOINT", ""))
_no_hub = socket.socket()
_no_hub.bind(("127.0.0.1", 0))
os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{_no_hub.getsockname()[1]}"
os.environ.pop("HF_TOKEN", None)
