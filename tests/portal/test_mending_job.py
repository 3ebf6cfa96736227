"""A node's fault is dealt with in the sandbox, with nobody in the part of the workers."""

import json
from pathlib import Path

import pytest

from tests.support.moves import checkpointing
from tests.support.waiting import until

SITE = """
tenants:
  - slug: menders
    contracts:
      - {reference: M, starts: 2020-01-01, ends: 2090-01-01, currency: EUR, reserved: {h100: 8}}
    projects: [{slug: main, members: {member@menders.example: admin}}]
"""
WAITS = "until [ -e finish ]; do sleep 0.2; done"


@pytest.mark.timeout(600)  # alone, it also starts and stops the sandbox
def test_a_faulty_node_is_emptied_cycled_on_approval_checked_and_returned(sandbox, tmp_path):
    sandbox.json("apply", "-", "--wait", stdin=SITE)
    token = sandbox.token("member@menders.example", "menders")
    (script := tmp_path / "job.sh").write_text(checkpointing())

    def submit(*what):
        needs = "--project=main", "--tier=guaranteed", "--gpus=4", "--gpu-model=h100"
        workload = sandbox.json("submit", *what, *needs, token=token)["id"]
        return sandbox.workload_when(workload, "running")

    def incident_at(stage):
        def there():
            found[:] = [
                row
                for row in sandbox.json("incident", "list", "--all", "--machine", node)
                if row["remedy"] == "power_cycle"
            ]
            return found and found[0]["stage"] == stage and found[0]

        found = []
        return until(there, f"the incident to be at {stage}", explain=lambda: found)

    def cycles():
        return json.loads(sandbox.control("info", "--json"))["nodes"][node]["cycles"]

    movable = submit(script, "--movable=checkpoint")
    cluster, (node,) = movable["cluster"], movable["attempts"][0]["nodes"]
    script.write_text(f"#!/bin/bash\n#SBATCH --nodelist={node}\n{WAITS}\n")
    staying = submit(script)
    try:
        sandbox.control("fault", node, "critical")

        def moved():
            shown = sandbox.json("workload", "show", movable["id"])
            return shown["state"] == "running" and len(shown["attempts"]) == 2 and shown

        shown = until(moved, "the movable job to leave")
        assert (shown["tier"], shown["moves"][0]["trigger"]) == ("guaranteed", "node_drain")
        assert node not in shown["attempts"][1]["nodes"]
        assert incident_at("evacuating")["request"] is None

        Path(staying["attempts"][0]["directory"], "finish").touch()
        sandbox.workload_when(staying["id"], "succeeded")
        request = incident_at("approval")["request"]
        # While the node is out, all of the guarantee is met from others.
        assert node not in submit("--command=exec sleep 600")["attempts"][0]["nodes"]
        assert cycles() == 0

        sandbox.json("request", "approve", request)
        check = sandbox.json("workload", "show", incident_at("resolved")["check_job"])
        assert (check["state"], check["attempts"][-1]["nodes"], cycles()) == ("succeeded", [node], 1)
        state = "sinfo", "--all", "-h", "-n", node, "-o", "%t"
        until(
            lambda: set(sandbox.slurm(cluster, *state).split()) - {"n/a"} == {"idle"}, "the node to be idle"
        )
    finally:
        sandbox.control("fault", node, "clear")
        sandbox.slurm(cluster, "scancel", "--account=mg_menders_main")
