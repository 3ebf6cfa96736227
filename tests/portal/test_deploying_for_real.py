"""From an inventory of bare hosts to a cluster that has joined and run a job, with one command."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.hosts import bare_hosts, needs_hosts
from tests.support.sandbox import running_sandbox

pytestmark = [pytest.mark.slow, needs_hosts, pytest.mark.timeout(3000)]


def test_one_command_takes_bare_hosts_into_the_federation(tmp_path, capsys):
    with bare_hosts() as hosts, running_sandbox() as box:

        def deploy(**inventory):
            command = [sys.executable, "-m", "portal.cli", "cluster", "deploy", "--yes", "--json"]
            command += [hosts.inventory(tmp_path, **inventory), "--ssh-key", hosts.ssh_key]
            given = {"URL": box.url, "TOKEN": box.staff_token, "SECRETS_DIR": box.info["secrets_dir"]}
            environment = os.environ | {f"MOORAGE_{name}": value for name, value in given.items()}
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            run = json.loads(done.stdout)
            with capsys.disabled():
                print(f"\n{len(run['changes'])} tasks changed something, in {run['seconds']} s.")
            assert run["state"] == "succeeded"
            return run

        def quay():
            return next(row for row in box.json("cluster", "list") if row["name"] == "quay")

        first = deploy()
        assert first["plan"]
        assert (quay()["state"], quay()["gpus"], quay()["missing_settings"]) == ("online", 4, [])
        [job] = first["checks"]
        assert box.json("workload", "show", job)["request"]["nodes"] == 2
        assert "All 2 nodes share the work root." in box.run("workload", "logs", job).stdout

        second = deploy()
        assert (second["plan"], second["changes"]) == ({}, {})

        deploy(without=["n2"])
        assert set(hosts.head.run("sinfo -h -N -o %N").split()) == {"n1"}

        [job] = deploy()["checks"]
        assert "n2 runs jobs" in box.run("workload", "logs", job).stdout
        assert quay()["gpus"] == 4
