"""Movable programs for tests, and two real clusters that they can move between."""

import os
import signal
import sys
from pathlib import Path

from federation.actions.links import link_between
from federation.models import Cluster, Link, Volume
from scheduling.actions.moving import move_workload
from scheduling.models import Move

# Each step is written down with who made it, so that a test sees a step that was lost or made twice.
HANDOFF = f"""#!{sys.executable} -u
import hashlib, os, time
from moorage_handoff import Handoff

state, attempt = os.environ["MOORAGE_STATE_DIR"], os.environ["MOORAGE_ATTEMPT"]


def held(at):
    while os.path.exists(f"{{state}}/hold-{{at}}-{{attempt}}"):
        time.sleep(0.05)


with open(f"{{state}}/pid-{{attempt}}", "w") as file:
    file.write(str(os.getpid()))
held("start")
weights = bytearray(1 << 20)
for step in Handoff(weights=weights).steps(10**6):
    held("step")
    weights[:32] = hashlib.sha256(weights[:32]).digest()
    with open(f"{{state}}/steps", "a") as file:
        file.write(f"{{attempt}} {{step}} {{weights[:32].hex()}}\\n")
    print("step", step)
    if os.path.exists(f"{{state}}/finish"):
        break
    time.sleep(0.05)
"""
CHECKPOINT = """#!/bin/bash
{header}
cd "$MOORAGE_STATE_DIR"
echo $$ >pid-$MOORAGE_ATTEMPT
step=$(cat saved 2>/dev/null || echo 0)
trap 'told=1' {signal}
while [ ! -e finish ]; do
    if [ "$told" ] && [ ! -e hold-save ]; then
        echo $step >saved
        {then}
    fi
    echo "$MOORAGE_ATTEMPT $step" >>steps
    echo step $step
    step=$((step + 1))
    sleep 0.05
done
"""


def checkpointing(header="", signal="USR1", then="exit 0"):
    return CHECKPOINT.format(header=header, signal=signal, then=then)


def join_up(path="/shared", latency_ms=1.0):
    """Give the clusters measured links, and one volume for state."""
    clusters = list(Cluster.objects.all())
    volume = Volume.objects.create(name="shared", path=str(path), state_path=f"{path}/state", public=True)
    volume.clusters.set(clusters)
    for number, cluster in enumerate(clusters):
        for peer in clusters[:number]:
            link_between(cluster, peer)
    Link.objects.update(latency_ms=latency_ms)
    return volume


class Mover:
    """A movable workload that runs on `lab`."""

    def __init__(self, lab, customer, method, script, **fields):
        self.lab, self.customer = lab, customer
        fields = {"cluster": "lab", "gpus": 1, "gpu_model": "h100"} | fields
        self.workload = customer.submit(script=script, movable=method, **fields)
        self.state = Path(self.workload.state_volume.state_path, self.workload.pk)
        self.progresses(1)

    def steps(self):
        text = (self.state / "steps").read_text() if (self.state / "steps").exists() else ""
        return [(int(line.split()[0]), int(line.split()[1]), *line.split()[2:]) for line in text.splitlines()]

    def progresses(self, attempt, or_later=False):
        """A restart may be recalled before it starts, and then goes on under a later number."""
        before, numbers = len(self.steps()), range(attempt, 99 if or_later else attempt + 1)
        self.lab.until(
            lambda: len(steps := self.steps()) > before + 1 and steps[-1][0] in numbers,
            f"attempt {attempt} to make progress",
            self.explain,
        )
        self.lab.reach(self.workload, "running")

    def explain(self):
        attempts = self.workload.attempts.values_list("number", "state", "reason", "order", "report")
        return list(attempts), list(self.workload.moves.values_list("phase", "acts", "reason"))

    def move(self, to="twin", by=None):
        self.last = move_workload(by or self.customer.member, self.workload, to)
        return self.last

    def phase(self, *phases):
        def there():
            self.last = Move.objects.filter(workload=self.workload).last()
            assert not self.last or self.last.phase in phases or not self.last.ended_at, self.explain()
            return self.last and self.last.phase in phases

        self.lab.until(there, f"the move to be in {phases}", self.explain)
        self.workload.refresh_from_db()
        return self.last

    def hold(self, what):
        (self.state / f"hold-{what}").touch()

    def release(self, what):
        (self.state / f"hold-{what}").unlink()

    def kill(self, attempt):
        os.kill(int((self.state / f"pid-{attempt}").read_text()), signal.SIGKILL)

    def finish(self):
        (self.state / "finish").touch()
        self.lab.reach(self.workload, "succeeded")

    def attempts(self):
        return list(self.workload.attempts.values_list("cluster__name", "state"))

    def each_step_was_made_once(self):
        steps = [step for _, step, *_ in self.steps()]
        return steps == list(range(len(steps)))
