"""Running work moves in the sandbox, with nobody in the part of the workers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import until

SITE = """
tenants:
  - slug: movers
    contracts: [{reference: M, starts: 2020-01-01, ends: 2090-01-01, currency: EUR, burst: 96}]
    projects: [{slug: main, members: {member@movers.example: admin}}]
"""
TRAINING = f"""#!{sys.executable} -u
import os, random, time
from moorage_handoff import Handoff

data, model = random.Random(7), {{"w": 0.0, "b": 0.0}}
for step in Handoff(data=data, model=model).steps(400):
    x = data.gauss(0, 1)
    error = model["w"] * x + model["b"] - (3 * x + 1 + data.gauss(0, 0.1))
    model["w"] -= 0.05 * error * x
    model["b"] -= 0.05 * error
    print(step, model)
    # It takes its time only at first, so that it is still there to be moved.
    time.sleep(0.5 if os.environ.get("MOORAGE_ATTEMPT") == "1" else 0)
"""
EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"


@pytest.fixture
def member(sandbox):
    sandbox.json("apply", "-", "--wait", stdin=SITE)
    token = sandbox.token("member@movers.example", "movers")
    yield lambda *arguments, **options: sandbox.json(*arguments, token=token, **options)
    for cluster in ("hq", "campus", "standby"):
        sandbox.slurm(cluster, "scancel", "--account=mg_movers_main")


def undisturbed(*command):
    environment = os.environ | {"PYTHONPATH": str(EXAMPLE.parents[1])}
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout


def test_a_training_job_leaves_a_crowded_cluster_by_itself_and_ends_as_if_undisturbed(
    sandbox, member, tmp_path
):
    (script := tmp_path / "train.py").write_text(TRAINING)
    node = "--project=main", "--cluster=hq", "--gpus=8", "--gpu-model=h100"
    training = member("submit", script, *node, "--movable=handoff")["id"]
    assert sandbox.workload_when(training, "running")["cluster"] == "hq"
    others = [member("submit", "--command=exec sleep 600", *node)["id"] for _ in range(8)]

    shown = sandbox.workload_when(training, "succeeded", "failed")
    assert [(each["cluster"], each["state"]) for each in shown["attempts"]] == [
        ("hq", "moved"),
        ("campus", "succeeded"),
    ]
    (move,) = shown["moves"]
    assert (move["trigger"], move["phase"], move["encrypted"]) == ("queue", "done", True)
    assert sandbox.run("workload", "logs", training).stdout == undisturbed(sys.executable, script)
    sandbox.workload_when(others[5], "running")


@pytest.mark.slow
def test_the_pytorch_example_moved_three_times_has_the_same_weights_bit_for_bit(sandbox, member):
    train = sys.executable, str(EXAMPLE), "--steps=600"
    settings = {"PYTHON": sys.executable, "PROGRAM": EXAMPLE, "STEP_SECONDS": 0.1}
    needs = ["--project=main", "--cluster=hq", "--gpu-model=h100", "--movable=handoff"]
    needs += [f"--env=TRAIN_{name}={value}" for name, value in settings.items()]
    workload = member("submit", EXAMPLE.with_suffix(".sh"), *needs)["id"]

    def log():
        return sandbox.run("workload", "logs", workload).stdout

    for cluster in ("campus", "standby", "hq"):
        lines = log().count("\n")
        until(lambda lines=lines: log().count("\n") > lines + 1, "a step or two")
        assert member("workload", "move", workload, "--to", cluster, "--wait")["cluster"] == cluster
    assert len(sandbox.workload_when(workload, "succeeded")["attempts"]) == 4
    assert re.search(r"^weights [0-9a-f]{64}$", log(), re.MULTILINE)
    assert log() == undisturbed(*train)
