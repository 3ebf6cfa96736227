import signal

import pytest

from benchmarks.handoff_rig import terms, until

MEGABYTE = 2**20


@pytest.mark.parametrize("tls", [False, True])
def test_a_job_moved_three_times_ends_as_an_unmoved_one(site, tls):
    job = site.start("first")
    assert job.says("working")["move"] is None
    for move in (1, 2, 3):
        agreed = terms(move, tls=tls)
        source, job = job, site.start(f"after-{move}", receive=agreed)
        assert source.hand_over(job, agreed)["move"] == move
    site.finish(job)


@pytest.mark.parametrize("memory", [(), ("--digests",)])
def test_only_changed_chunks_cross_in_the_pause(site, memory):
    agreed, size = terms(1), ("--megabytes", "64")
    source, destination = site.start("a", *size, *memory), site.start("b", *size, receive=agreed)
    status = source.hand_over(destination, agreed)
    assert status["state_bytes"] == 64 * MEGABYTE <= status["sent_bytes"]
    assert status["rounds"] >= 1
    assert 0 < status["pause_bytes"] < 16 * MEGABYTE
    site.finish(destination, *size)


def test_nothing_is_copied_ahead_when_each_step_changes_everything(site):
    agreed, changing = terms(1), ("--changing", "all")
    source, destination = site.start("a", *changing), site.start("b", *changing, receive=agreed)
    status = source.hand_over(destination, agreed)
    assert status["rounds"] == 0
    assert status["sent_bytes"] == status["pause_bytes"] == status["state_bytes"] == 2 * MEGABYTE
    site.finish(destination, *changing)


@pytest.mark.parametrize("coupled", [(), ("--coupled",)])
def test_ranks_stop_at_the_same_step(site, coupled):
    agreed = terms(1, tls=True)
    source = site.start("a", *coupled, ranks=3)
    site.works(source)
    destination = site.start("b", *coupled, ranks=3, receive=agreed)
    assert source.hand_over(destination, agreed)["state_bytes"] == 6 * MEGABYTE
    assert len({site.steps_of(source, rank)[-1] for rank in range(3)}) == 1
    if coupled:
        site.works(destination)
    else:
        site.finish(destination)


def test_a_source_that_has_handed_over_goes_on_only_when_told(site):
    agreed = terms(1)
    source, destination = site.start("a"), site.start("b", "--crash", receive=agreed)
    source.order("send", **agreed, peers=destination.says("ready")["peers"])
    assert destination.wait() == [1]
    assert destination.status["word"] == "running"
    source.order("abort", 1)
    assert site.stands_still(source)
    (source.folder / "orders.json").write_text("{torn")
    assert site.stands_still(source)
    assert source.status["word"] == "handed_over"
    assert not (source.folder / "busy").exists()

    source.order("work", 1)
    assert source.says("stayed")["move"] == 1
    until((source.folder / "busy").exists)
    agreed = terms(2)
    destination = site.start("c", receive=agreed)
    source.hand_over(destination, agreed)
    site.finish(destination)


def test_a_source_that_is_started_again_after_handing_over_still_waits(site):
    agreed = terms(1)
    source, destination = site.start("a"), site.start("b", receive=agreed)
    source.hand_over(destination, agreed)
    again = site.start("a")
    site.works(destination)
    assert site.stands_still(again)
    site.finish(destination)


def test_an_abort_that_comes_first_bars_the_move(site):
    agreed = terms(1)
    source, destination = site.start("a"), site.start("b", receive=agreed)
    source.order("abort", 1)
    assert source.says("stayed")["move"] == 1
    source.order("send", **agreed, peers=destination.says("ready")["peers"])
    assert site.stands_still(destination)
    site.finish(source)
    assert destination.status["word"] == "ready"


@pytest.mark.parametrize(
    ("arguments", "ranks", "error"),
    [
        (("--megabytes", "3"), (1, 1), "data is a buffer of 2097152 bytes in the state"),
        ((), (1, 2), "The source has 1 ranks, but the destination 2."),
        ((), (2, 1), "The source has 2 ranks, but the destination 1."),
    ],
)
def test_a_destination_that_differs_fails_and_waits(site, arguments, ranks, error):
    agreed = terms(1)
    source = site.start("a", ranks=ranks[0])
    destination = site.start("b", *arguments, ranks=ranks[1], receive=agreed)
    source.order("send", **agreed, peers=destination.says("ready")["peers"])
    assert error in destination.says("failed")["error"]
    assert error in source.says("stayed")["error"]
    assert site.stands_still(destination)
    site.finish(source)


def test_a_node_off_the_fabric_says_so(site):
    destination = site.start("b", receive=terms(1, fabric=["2001:db8::/32"]))
    assert "has no address on the fabric, 2001:db8::/32" in destination.says("failed")["error"]


@pytest.mark.parametrize(
    ("fabric", "host"), [([], "127.0.0.1"), (["2001:db8::/32", "127.0.9.0/24"], "127.0.9.1")]
)
def test_the_destination_listens_on_the_fabric(site, fabric, host):
    assert site.start("b", receive=terms(1, fabric=fabric)).says("ready")["peers"][0][0] == host


def test_a_paused_source_and_an_unstarted_destination_die_on_sigterm(site):
    agreed = terms(1)
    source, destination = site.start("a"), site.start("b", receive=agreed)
    waiting = site.start("c", receive=terms(2))
    source.order("send", **agreed, peers=destination.says("ready")["peers"])
    source.says("handed_over")
    waiting.says("ready")
    for job in (source, waiting):
        assert not (job.folder / "busy").exists()
        job.signal(signal.SIGTERM)
        assert job.wait() == [-signal.SIGTERM]
    assert not site.saves()
