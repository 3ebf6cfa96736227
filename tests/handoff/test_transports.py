"""The choice between RDMA and TCP, over a stand-in. test_soft_roce.py has the real library."""

import pytest

from benchmarks.handoff_rig import terms

SOUND = ("--rdma", "sound")
STATE_BYTES = 2 * 2**20


def move(site, at_source, at_destination, *, tls=False, **options):
    """Returns the transport, which both ends must name, and the source."""
    agreed = terms(1, tls=tls)
    source = site.start("a", *at_source, **options)
    destination = site.start("b", *at_destination, receive=agreed, **options)
    source.order("send", **agreed, peers=destination.says("ready")["peers"])
    transport = source.says("handed_over")["transport"]
    assert destination.says("confirmed")["transport"] == transport
    source.kill()
    site.finish(destination)
    return transport, source


@pytest.mark.parametrize(("tls", "ranks"), [(False, 2), (True, 1)])
def test_the_state_goes_over_rdma_and_is_encrypted_as_over_tcp(site, tls, ranks):
    assert move(site, SOUND, SOUND, tls=tls, ranks=ranks)[0] == "rdma"
    carried = (site.home / "rdma-a").read_bytes()
    assert len(carried) > ranks * STATE_BYTES
    assert (bytes(1000) in carried) == (not tls)


@pytest.mark.parametrize(("at_source", "at_destination"), [(SOUND, ()), ((), SOUND)])
def test_tcp_is_used_without_a_word_unless_both_ends_have_rdma(site, at_source, at_destination):
    transport, source = move(site, at_source, at_destination)
    assert (transport, source.output()) == ("tcp", "")


def test_a_job_can_decline_rdma(site):
    assert move(site, SOUND, SOUND, env={"HANDOFF_TRANSPORT": "tcp"})[0] == "tcp"
    assert not (site.home / "rdma-a").read_bytes()


@pytest.mark.parametrize(
    ("at_source", "at_destination", "tls"),
    [
        ("rconnect", "sound", True),
        ("sound", "rbind", False),
        ("sound", "raccept", True),
        ("garbles", "sound", False),
        ("sound", "garbles", True),
        ("loses-large", "loses-large", False),
        ("once", "sound", False),
    ],
)
def test_a_move_goes_on_over_tcp_if_rdma_fails_its_trial(site, at_source, at_destination, tls):
    transport, source = move(site, ("--rdma", at_source), ("--rdma", at_destination), tls=tls)
    assert transport == "tcp"
    assert source.output().count("doesn't work, so TCP is used") == 1


@pytest.mark.parametrize(("fault", "tls"), [("flips", False), ("flips", True), ("dies", False)])
def test_a_fault_in_the_middle_of_rdma_fails_the_move(site, fault, tls):
    agreed = terms(1, tls=tls)
    source, destination = site.start("a", "--rdma", fault), site.start("b", *SOUND, receive=agreed)
    source.order("send", **agreed, peers=destination.says("ready")["peers"])
    assert ("corrupted" if fault == "flips" else "link") in destination.says("failed")["error"]
    assert not site.steps_of(destination)
    if fault == "flips":
        assert source.says("stayed")["transport"] == "rdma"
        site.finish(source)
