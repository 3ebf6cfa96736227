import os
import subprocess
import sys

from django.core.management import call_command

PRODUCTION = {
    "MOORAGE_URL_BASE": "https://gpus.example",
    "MOORAGE_SECRET_KEY": "a long and unguessable key, for this test and no other",
    "MOORAGE_DATABASE_URL": "postgres:///moorage",
    "MOORAGE_REDIS_URL": "unix:///nonexistent",
}


def check_deployment(environment):
    command = [sys.executable, "-m", "portal.cli", "manage", "check", "--deploy"]
    return subprocess.run(command, env={"PATH": os.defpath} | environment, capture_output=True, text=True)


def test_the_defaults_are_safe():
    done = check_deployment(PRODUCTION)
    # W021 suggests the browsers' HSTS preload list, which only a domain's owner can choose to join.
    assert [word for word in done.stderr.split() if word.startswith("(security.")] == ["(security.W021)"]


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
