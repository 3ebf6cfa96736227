"""A live move between two guests that have soft-RoCE."""

import pytest

from benchmarks.live_rig import LiveJob, live_guests, live_terms
from tests.handoff.test_soft_roce import packets_received
from tests.support.guests import needs_guests

pytestmark = [pytest.mark.slow, needs_guests, pytest.mark.timeout(900)]

MEGABYTES = 8


def test_a_process_crosses_the_rdma_device():
    with live_guests() as (home, (one, two)):
        one.add_rdma()
        two.add_rdma()
        agreed, script = live_terms(1, tls=True), f"python3 /opt/program.py . {MEGABYTES}"
        source = LiveJob(home, one, "w-0", script, env={"MOORAGE_LIVE_ROUNDS": "1"})
        destination = LiveJob(home, two, "w-1", receive=agreed)
        source.works()
        source.order("send", **agreed, peers=destination.says("ready")["peers"])
        assert source.says("handed_over", "stayed")["transport"] == "rdma", source.output()
        assert destination.says("confirmed", "failed")["transport"] == "rdma"
        assert packets_received(two) > MEGABYTES * 2**20 // 4096
        source.kill()
        (destination.work / "finish").touch()
        assert destination.wait() == [7]  # the program's own
        assert destination.output().endswith("intact\n")
        destination.kill()
