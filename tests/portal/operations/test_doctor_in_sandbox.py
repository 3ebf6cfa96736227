import json

from tests.support.sandbox import run_moorage
from tests.support.waiting import until


def test_the_doctor_finds_every_part_of_a_sandbox(sandbox):
    states = {}

    def all_found():
        done = run_moorage("sandbox", "doctor", "--json", "--dir", sandbox.folder)
        states.update({row["check"]: row["state"] for row in json.loads(done.stdout)})
        parts = ["postgres", "redis", "tick", "web address", "gateway address", "hub address", "cluster hq"]
        parts += ["web", "gateway", "worker", "beat", "portals' addresses"]
        return all(states.get(part) in ("ok", "warning") for part in parts)

    until(all_found, "the doctor to find the sandbox well", explain=lambda: states)
