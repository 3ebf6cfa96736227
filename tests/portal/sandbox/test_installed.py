"""Moorage as someone without a checkout gets it: installed by pip, and run by an ordinary user."""

import itertools
import json
import os
import pwd
import re
import signal
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest

from portal.sandbox.fleet import PORT_COUNT
from tests.portal.sandbox.observe import (
    DAEMONISE,
    eventually,
    listeners,
    living,
    process_noted_in,
    processes_using,
)
from tests.support.stack import free_ports, open_folder

CHECKOUT = Path(__file__).parents[3]
USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
GPUS = {
    "hq": {"h100": 48, "a100": 16},
    "campus": {"l40s": 16, "a40": 8, "h100": 8},
    "standby": {"mi300x": 16, "mi250": 8, "h100": 8},
}

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


class Newcomer:
    def __init__(self, home):
        self.home = home
        self.venv = home / "venv"
        self.sandbox = home / "a folder with spaces, and a name far too long for the path of a socket"
        self.environment = {
            "HOME": str(home),
            "PATH": os.defpath,
            "MOORAGE_SANDBOX_DIR": str(self.sandbox),
            # With nowhere to put llama.cpp, its download fails, and all the rest must work.
            "XDG_CACHE_HOME": os.devnull,
            # Settings for some other site, which the sandbox must not pick up.
            "MOORAGE_DATABASE_URL": "postgres:///elsewhere",
            "DJANGO_SETTINGS_MODULE": "elsewhere.settings",
            "SBATCH_PARTITION": "elsewhere",
        }
        self.options = {"cwd": home, "env": self.environment}
        if os.geteuid() == 0:
            self.options |= {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": []}
        run("/usr/bin/python3", "-m", "venv", "--without-pip", self.venv, umask=0o022)
        # A package of the same name in the current folder must not be taken for Moorage's.
        (home / "portal").mkdir()
        (home / "portal/__init__.py").write_text("raise SystemExit('the wrong portal')")

    def pip(self, *arguments):
        # Only what gets imported is compiled, and by the user, which saves most of the installation's time.
        run(sys.executable, "-m", "pip", "--python", self.venv / "bin/python", *arguments, umask=0o022)
        run("chown", "-hR", str(USER.pw_uid), self.home)

    def text(self, *arguments):
        return run(self.venv / "bin/moorage", *map(str, arguments), **self.options)

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def up_in_the_foreground(self, *arguments):
        command = [self.venv / "bin/moorage", "sandbox", "up", "--json", *arguments]
        up = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True, **self.options)
        with up.stdout:
            lines = list(itertools.takewhile(lambda line: line != b"}\n", up.stdout))
        assert lines, "`up` failed; see its standard error"
        return up, json.loads(b"".join([*lines, b"}"]))

    def sign_in(self, info):
        self.environment |= {"MOORAGE_URL": info["url"], "MOORAGE_TOKEN": info["staff_token"]}
        token = self.json("token", "create", "--user", "researcher@aurora.example", "--tenant", "aurora")
        self.environment["MOORAGE_TOKEN"] = token["token"]

    def submit(self, script):
        (self.home / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
        (self.home / "job.sh").chmod(0o644)
        return str(self.json("submit", "job.sh", "--project", "imaging", "--gpus", 2)["id"])

    def state(self, workload):
        return self.json("workload", "show", workload)["state"]

    def gpu_seconds(self, workload):
        start, end = ((datetime.now(UTC) + timedelta(days=days)).isoformat() for days in (-1, 1))
        rows = self.json("usage", "export", "--from", start, "--to", end)
        mine = [row for row in rows if str(row["workload"]) == workload and row["meter"] == "gpu_seconds"]
        return sum(float(row["quantity"]) for row in mine)


@pytest.fixture
def newcomer():
    with open_folder() as home:
        newcomer = Newcomer(home)
        yield newcomer
        if (newcomer.venv / "bin/moorage").exists():
            newcomer.text("sandbox", "down")


@pytest.fixture
def repository(tmp_path):
    """The working tree as it is now, committed to a repository of its own."""
    git = ["git", "-C", tmp_path, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    environment = {"PATH": os.environ["PATH"]}
    run(*git, "init", env=environment)
    run(*git, "--work-tree", CHECKOUT, "add", "--all", env=environment)
    run(*git, "commit", "--message", "Snapshot", env=environment)
    return f"git+{tmp_path.as_uri()}"


def run_the_main_job(newcomer):
    workload = newcomer.submit('sleep 2; echo "$(id -un) has $CUDA_VISIBLE_DEVICES"')
    eventually(lambda: newcomer.state(workload) in ("succeeded", "failed", "cancelled"))
    assert newcomer.state(workload) == "succeeded"
    assert f"{USER.pw_name} has 0,1" in newcomer.text("workload", "logs", workload)
    eventually(lambda: newcomer.gpu_seconds(workload) >= 4)
    return workload


def check_what_runs(newcomer, info, port):
    assert info["url"] == f"http://127.0.0.1:{port}"
    assert info["gateway_url"] == f"http://127.0.0.1:{port + 1}/v1"
    assert info["unix_user"] == USER.pw_name
    assert info["downloads"]["state"] == "failed"
    for name, cluster in info["clusters"].items():
        nodes = run(
            "scontrol", "show", "nodes", env={"SLURM_CONF": cluster["slurm_conf"], "PATH": os.defpath}
        )
        models = Counter(word.split(":")[1] for word in nodes.split() if word.startswith("Gres="))
        assert {model: 8 * count for model, count in models.items()} == GPUS[name]
    found = listeners(processes_using(newcomer.sandbox))
    assert {address for _, address, _ in found} == {"127.0.0.1"}
    # Installed without its extras, it runs all but the hub and the provider.
    assert (info["hub_url"], info["oidc_url"]) == (None, None)
    assert {number for _, _, number in found} == set(range(port, port + PORT_COUNT)) - {port + 26, port + 27}
    # Templates and static files come from the installed packages.
    with httpx.Client(base_url=info["url"], follow_redirects=True, trust_env=False, timeout=60) as browser:
        assets = re.findall(r'"(/static/[^"]+)"', browser.get("/accounts/login/").raise_for_status().text)
        assert [asset for asset in assets if browser.get(asset).status_code != 200] == []


def stop_and_start_every_part(newcomer):
    def ports():
        return {port for _, _, port in listeners(processes_using(newcomer.sandbox))}

    everything = ports()
    parts = ["web", "gateway", "workers", "postgres", "redis", "cluster:standby"]
    for part in parts:
        newcomer.json(
            "sandbox", "stop", part, *(["--kill"] if part in ("gateway", "workers", "postgres") else [])
        )
    states = newcomer.json("sandbox", "info")["parts"]
    assert [part for part, running in states.items() if not running] == parts
    # One port each for web, the gateway, PostgreSQL and Redis, and five for the cluster.
    assert len(everything - ports()) == 9
    assert not [process for process in processes_using(newcomer.sandbox) if "serve" in process.cmdline()]
    for part in reversed(parts):
        assert newcomer.json("sandbox", "start", part) == {"part": part, "running": True}
    assert ports() == everything


def test_from_a_wheel_and_then_from_git_the_sandbox_runs_the_main_job_and_keeps_its_data(
    newcomer, repository
):
    """One story, because each installation and each start is dear."""
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", newcomer.home, CHECKOUT)
    [wheel] = newcomer.home.glob("*.whl")
    newcomer.pip("install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", wheel)

    port = free_ports(PORT_COUNT)
    first = newcomer.json("sandbox", "up", "--detach", "--port", port)
    check_what_runs(newcomer, first, port)
    assert "researcher@aurora.example" in [login["email"] for login in first["logins"]]
    assert newcomer.json("sandbox", "up") == first
    assert first["password"] in newcomer.text("sandbox", "info")
    stop_and_start_every_part(newcomer)
    newcomer.sign_in(first)
    finished = run_the_main_job(newcomer)

    newcomer.submit(f"{DAEMONISE.format(pid_file=newcomer.home / 'daemon')}; sleep 600")
    started = [process_noted_in(newcomer.home / "daemon"), *processes_using(newcomer.sandbox)]
    newcomer.text("sandbox", "down")
    assert living(started) + processes_using(newcomer.sandbox) == []
    assert not Path(first["clusters"]["hq"]["slurm_conf"]).exists(), "the short link is still there"

    newcomer.pip("install", "--no-compile", "--no-deps", "--force-reinstall", repository)
    port = free_ports(PORT_COUNT)
    killed, second = newcomer.up_in_the_foreground("--port", str(port))
    check_what_runs(newcomer, second, port)
    assert (second["staff_token"], second["password"]) == (first["staff_token"], first["password"])
    assert all(f":{port}" in login["url"] for login in second["logins"])
    newcomer.environment["MOORAGE_URL"] = second["url"]
    assert newcomer.state(finished) == "succeeded"
    assert "has 0,1" in newcomer.text("workload", "logs", finished)
    run_the_main_job(newcomer)

    killed.kill()
    killed.wait()
    up, again = newcomer.up_in_the_foreground()
    assert again == second
    started = processes_using(newcomer.sandbox)
    os.killpg(up.pid, signal.SIGINT)
    assert up.wait() == 0
    assert living(started) + processes_using(newcomer.sandbox) == []
