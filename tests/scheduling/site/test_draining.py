"""Holding nodes in real Slurm."""

from federation.actions.holds import hold_node, mend_holds, release_node
from federation.actions.lifecycle import enlist_nodes
from federation.models import Machine
from tests.support.waiting import until

NODE = "lab-h100-2"


def test_moorage_keeps_its_own_drain_and_never_touches_a_persons(lab):
    def slurm_says():
        lab.step()
        return lab.run("sinfo", "--all", "-h", "-N", "-n", NODE, "-o", "%t %E").splitlines()[0]

    def person(*settings):
        lab.run("scontrol", "update", f"NodeName={NODE}", *settings)
        # A node that was just resumed has a star, for "not responding", until Slurm has asked it.
        until(lambda: "*" not in lab.run("sinfo", "--all", "-h", "-n", NODE, "-o", "%t"), "it to respond")

    lab.agree()
    enlist_nodes()
    machine = Machine.objects.get(name=NODE)
    hold_node(machine, "one", 'A "hot" GPU;\nState=RESUME')
    hold_node(machine, "other", "A fan")
    try:
        assert slurm_says() == "drain moorage: A 'hot' GPU; State=RESUME"
        release_node(machine, "one")
        assert slurm_says() == "drain moorage: A fan"
        person("State=RESUME")
        lab.step()
        mend_holds()
        assert slurm_says() == "drain moorage: A fan"

        person("State=DRAIN", "Reason=swapping a cable")
        release_node(machine, "other")  # before Moorage has seen that
        assert slurm_says() == "drain swapping a cable"
        hold_node(machine, "one", "A fan")
        assert slurm_says() == "drain swapping a cable"
    finally:
        person("State=RESUME")
    lab.step()
    release_node(machine, "one")
    assert slurm_says().startswith("idle")
