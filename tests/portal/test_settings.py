import os
import runpy
import subprocess
import sys

from django.conf import global_settings
from django.core.management import call_command

import portal.settings

PRODUCTION = {
    "MOORAGE_URL_BASE": "https://gpus.example",
    "MOORAGE_SECRET_KEY": "a long and unguessable key, for this test and no other",
    "MOORAGE_DATABASE_URL": "postgres:///moorage",
    "MOORAGE_REDIS_URL": "unix:///nonexistent",
}


def check_deployment(environment):
    command = [sys.executable, "-m", "portal.cli", "manage", "check", "--deploy", "--fail-level=DEBUG"]
    return subprocess.run(command, env={"PATH": os.defpath} | environment, capture_output=True, text=True)


def test_the_defaults_are_safe():
    done = check_deployment(PRODUCTION)
    # The one that is silenced suggests browsers' HSTS preload list, which a domain's owner must choose.
    assert (done.returncode, done.stdout.strip()) == (0, "System check identified no issues (1 silenced).")
    done = check_deployment(PRODUCTION | {"MOORAGE_HSTS_PRELOAD": "true"})
    assert (done.returncode, done.stdout.strip()) == (0, "System check identified no issues (0 silenced).")


def test_over_https_a_cookie_is_for_one_host_and_no_script(monkeypatch):
    for name, value in PRODUCTION.items():
        monkeypatch.setenv(name, value)
    settings = runpy.run_path(portal.settings.__file__)
    for cookie in ("SESSION_COOKIE", "CSRF_COOKIE"):
        name, secure, hidden, site, domain, path = (
            settings.get(f"{cookie}_{part}", getattr(global_settings, f"{cookie}_{part}"))
            for part in ("NAME", "SECURE", "HTTPONLY", "SAMESITE", "DOMAIN", "PATH")
        )
        assert (name[:7], secure, hidden, site, domain, path) == ("__Host-", True, True, "Lax", None, "/")


def test_there_is_no_default_secret_key():
    done = check_deployment({name: value for name, value in PRODUCTION.items() if "SECRET" not in name})
    assert (done.returncode, "MOORAGE_SECRET_KEY" in done.stderr, "Traceback" in done.stderr) == (
        1,
        True,
        False,
    )


def test_the_openapi_schema_is_valid_and_complete(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")
    assert "/api/v1/workloads/{id}/logs/" in (tmp_path / "schema.yaml").read_text()
