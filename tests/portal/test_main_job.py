"""The whole product, through its command and its REST API."""

import csv
import io
import json
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.support.sandbox import run_moorage
from tests.support.waiting import until

SITE = """
tenants:
  - slug: cli
    contracts:
      - {reference: C, starts: 2020-01-01, ends: 2090-01-01, currency: EUR, reserved: {h100: 4}, burst: 8}
    projects: [{slug: main, members: {member@cli.example: member}}]
"""
ALWAYS = "--from", "2020-01-01", "--to", "2090-01-01"


@pytest.fixture(scope="module")
def token(sandbox):
    assert sandbox.json("apply", "-", "--wait", stdin=SITE)["changes"]
    assert sandbox.json("apply", "-", stdin=SITE)["changes"] == []
    return sandbox.token("member@cli.example", "cli")


def test_from_a_contract_to_an_export_with_the_command(sandbox, token, tmp_path):
    script = tmp_path / "train.sh"
    script.write_bytes(
        b"#!/bin/bash\r\n#SBATCH --gres=gpu:2 -t 5 -e err\r\n"
        b"echo $CUDA_VISIBLE_DEVICES \xc3\xa9; sleep 2; echo bye >&2\r\n"
    )
    submit = "submit", script, "--project", "main", "--tier", "guaranteed"
    request = sandbox.json(*submit, "--dry-run", token=token)["request"]
    assert request == {"gpus": 2, "nodes": 1, "gpu_model": None, "minutes": 5, "array": None}

    workload_id = sandbox.json(*submit, token=token)["id"]
    followed = sandbox.run("workload", "logs", workload_id, "--follow", token=token)
    assert (followed.stdout[-2:], followed.stdout.count(","), followed.stderr) == ("é\n", 1, "bye\n")
    shown = sandbox.json("workload", "show", workload_id, token=token)
    assert (shown["state"], shown["name"], shown["attempts"][0]["state"]) == (
        "succeeded",
        "train.sh",
        "succeeded",
    )
    assert workload_id in [row["id"] for row in sandbox.json("workload", "list", token=token)]

    seconds = sandbox.slurm(
        shown["cluster"], "sacct", "-XnP", "-o", "ElapsedRaw", "-j", str(shown["slurm_job_id"])
    )
    rows = csv.DictReader(io.StringIO(sandbox.run("usage", "export", *ALWAYS, token=token).stdout))
    (row,) = (row for row in rows if row["workload"] == workload_id)
    assert (row["meter"], int(row["quantity"])) == ("gpu_seconds", 2 * int(seconds))


def test_the_same_through_the_api(sandbox, token):
    with httpx.Client(base_url=f"{sandbox.url}/api/v1/", headers={"Authorization": f"Bearer {token}"}) as api:
        body = {
            "project": "main",
            "command": ["sh", "-c", "echo é$0; sleep 600", "$(x)"],
            "gpus": 1,
            "notify": True,
        }
        url = f"workloads/{api.post('workloads/', json=body).json()['id']}/"
        until(lambda: api.get(f"{url}logs/").json()["text"] == "é$(x)\n", "the output")
        assert api.get(f"{url}logs/", params={"offset": -3}).json()["text"] == "x)\n"
        period = {"from": "2020-01-01", "to": "2090-01-01"}
        until(lambda: url.split("/")[1] in api.get("usage/", params=period).text, "the usage so far")
        api.post(f"{url}cancel/").raise_for_status()
        until(lambda: api.get(url).json()["state"] == "cancelled", "the job to stop")
        assert "/api/v1/workloads/" in api.get("schema/").text
    until(lambda: any("cancelled" in mail.read_text() for mail in sandbox.folder.glob("mail/*")), "the email")


def test_a_plain_sbatch_shows_up_with_its_output_and_is_metered(sandbox, token):
    account = sandbox.json("project", "show", "main", token=token)["slurm_account"]
    printed = sandbox.slurm(
        "campus", "sbatch", "--parsable", "-A", account, "--gres=gpu:1", "--wrap", "echo hi; sleep 1"
    )

    def listed():
        rows = sandbox.json("workload", "list", "--cluster", "campus", token=token)
        return next((row for row in rows if row["slurm_job_id"] == int(printed.split(";")[0])), None)

    workload = sandbox.workload_when(until(listed, "the job to be listed")["id"], "succeeded")
    assert (workload["origin"], workload["tier"]) == ("direct", "flexible")
    assert sandbox.json("workload", "logs", workload["id"], token=token)["text"] == "hi\n"
    assert workload["id"] in [
        row["workload"] for row in sandbox.json("usage", "export", *ALWAYS, token=token)
    ]


def test_work_submitted_while_redis_is_away_still_runs(sandbox, token):
    sandbox.control("stop", "redis", "--kill")
    try:
        workload = sandbox.json(
            "submit", "--project", "main", "--command", "true", "--cluster", "hq", token=token
        )
    finally:
        sandbox.control("start", "redis")
    assert sandbox.workload_when(workload["id"], "succeeded", "failed")["state"] == "succeeded"


def test_only_site_workers_hold_cluster_credentials(sandbox):
    holders = {}
    for process in psutil.process_iter(["cmdline", "environ"]):
        words, environment = process.info["cmdline"] or [], process.info["environ"] or {}
        site = environment.get("MOORAGE_URL_BASE") or environment.get("MOORAGE_URL", "")
        if "serve" in words and site.endswith(f":{urlsplit(sandbox.url).port}"):
            assert ("MOORAGE_DATABASE_URL" in environment) == ("hub" not in words)
            holders[words[words.index("serve") + 1]] = "MOORAGE_SECRETS_DIR" in environment
    without = dict.fromkeys(["web", "gateway", "hub", "worker", "beat"], False)
    assert holders == without | {"site": True, "sites": True}
    refused = run_moorage("serve", "web", env={"MOORAGE_SECRETS_DIR": "/etc/moorage"})
    assert (refused.returncode, "Only site workers" in refused.stderr) == (1, True)


def test_cluster_list_has_the_three_clusters(sandbox):
    rows = json.loads(sandbox.run("--json", "cluster", "list").stdout)
    assert [(row["name"], row["gpus"]) for row in rows] == [("hq", 64), ("campus", 32), ("standby", 32)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["workload", "show", "../nothing"], "There is no workload"),
        (["workload", "cancel", "wnothing"], "There is no workload"),
        (["submit", "/nowhere.sh", "--project", "main"], "No such file"),
        (["submit", "--command", "true", "--project", "imaging"], "There is no project"),
        (["submit", "--command", "true", "--project", "main", "--gpus", "9"], "burst ceiling is 8"),
        (["usage", "export", "--from", "soon", "--to", "later"], "Write a date"),
        (["apply", "/dev/null"], "Only staff"),
    ],
)
def test_a_failure_is_one_clear_message(sandbox, token, arguments, message):
    done = sandbox.run(*arguments, "--json", token=token)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert message in done.stderr


def test_the_command_does_not_load_django_to_talk_to_the_api(sandbox):
    env = {"MOORAGE_URL": sandbox.portal("aurora"), "MOORAGE_TOKEN": "wrong", "PYTHONPROFILEIMPORTTIME": "1"}
    done = run_moorage("workload", "list", env=env)
    assert ("unknown, expired or revoked" in done.stderr, "django" in done.stderr) == (True, False)
