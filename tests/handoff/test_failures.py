import os
import signal
import socket
from contextlib import ExitStack, closing

import psutil
import pytest

from benchmarks.handoff_rig import certificate, terms, until
from tests.handoff.relay import Relay

MEGABYTE = 2**20
BEFORE_THE_COMMIT = ["connect", "copy", "pause", "finish"]


@pytest.fixture
def link():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(closing(Relay(*arguments)))


def stopped(job):
    until(lambda: psutil.Process(job.processes[0].pid).status() == psutil.STATUS_STOPPED, job.output)


@pytest.fixture
def move_up_to(site, link):
    def move(task):
        agreed = terms(1)
        source, destination = site.start("a", "--stop-before", task), site.start("b", receive=agreed)
        relay = link(destination.says("ready")["peers"][0])
        source.order("send", **agreed, peers=relay.peers)
        stopped(source)
        return source, destination, relay

    return move


@pytest.mark.parametrize("task", BEFORE_THE_COMMIT)
@pytest.mark.parametrize("victim", ["destination", "link"])
def test_the_source_works_on_after_a_loss_before_the_commit(site, move_up_to, task, victim):
    source, destination, relay = move_up_to(task)
    relay.cut() if victim == "link" else destination.kill()
    source.signal(signal.SIGCONT)
    assert source.says("stayed")["error"]
    if victim == "link" and task != "connect":
        assert destination.says("failed")["error"]
    site.finish(source)
    assert not site.steps_of(destination)


@pytest.mark.parametrize("task", BEFORE_THE_COMMIT)
def test_an_abort_is_obeyed_up_to_the_commit(site, move_up_to, task):
    source, destination, _ = move_up_to(task)
    source.order("abort", 1)
    source.signal(signal.SIGCONT)
    assert source.says("stayed")["error"] == "The move was called off."
    site.finish(source)
    assert not site.steps_of(destination)


@pytest.mark.parametrize("task", ["copy", "pause", "finish", "commit"])
def test_the_destination_never_starts_if_the_source_dies_before_the_commit(site, move_up_to, task):
    source, destination, _ = move_up_to(task)
    source.kill()
    assert destination.says("failed")["move"] == 1
    assert site.stands_still(destination)
    assert not site.steps_of(destination)


@pytest.mark.parametrize("victim", ["destination", "link"])
def test_a_lost_commit_leaves_the_source_waiting_for_moorage(site, move_up_to, victim):
    source, destination, relay = move_up_to("commit")
    assert source.status["word"] == "handed_over"
    relay.cut() if victim == "link" else destination.kill()
    source.signal(signal.SIGCONT)
    assert site.stands_still(source)
    assert source.status["word"] == "handed_over"
    destination.kill()
    source.order("work", 1)
    source.says("stayed")
    site.finish(source)


@pytest.mark.parametrize("victim", ["source", "link"])
def test_only_the_destination_works_after_a_loss_that_follows_the_commit(site, link, victim):
    agreed = terms(1)
    source, destination = site.start("a"), site.start("b", "--stop-before", "begin", receive=agreed)
    relay = link(destination.says("ready")["peers"][0])
    source.order("send", **agreed, peers=relay.peers)
    stopped(destination)
    relay.cut() if victim == "link" else source.kill()
    destination.signal(signal.SIGCONT)
    destination.says("confirmed")
    site.finish(destination)
    assert (source.status["word"], source.status["pause_seconds"]) == ("handed_over", None)


@pytest.mark.parametrize("changing", ["little", "all"])
@pytest.mark.parametrize("fault", ["cut", "silent"])
def test_the_source_works_on_if_the_link_fails_in_the_middle_of_the_data(site, link, changing, fault):
    def tamper(count, data):
        if count - len(data) <= MEGABYTE < count:
            relay.cut() if fault == "cut" else relay.flowing.clear()
        return data

    agreed, arguments = terms(1, pause_seconds=2), ("--changing", changing)
    source, destination = site.start("a", *arguments), site.start("b", *arguments, receive=agreed)
    relay = link(destination.says("ready")["peers"][0], tamper)
    source.order("send", **agreed, peers=relay.peers)
    assert ("2 s" if fault == "silent" else "link") in source.says("stayed")["error"]
    relay.flowing.set()
    destination.says("failed")
    site.finish(source, *arguments)


def test_all_ranks_of_the_source_work_on_if_one_of_the_destination_dies(site):
    agreed = terms(1)
    source = site.start("a", ranks=2)
    destination = site.start("b", "--stop-before", "receive", ranks=2, receive=agreed)
    peers = destination.says("ready")["peers"]
    stopped(destination)
    destination.processes[1].kill()
    destination.signal(signal.SIGCONT)
    source.order("send", **agreed, peers=peers)
    source.says("stayed")
    destination.says("failed")
    site.finish(source)


@pytest.mark.parametrize("tls", [False, True])
def test_one_flipped_bit_fails_the_move(site, link, tls):
    def flip(count, data):
        if flipped or count < MEGABYTE // 2 or len(data) < 100:
            return data
        flipped.append(True)
        return data[:77] + bytes([data[77] ^ 1]) + data[78:]

    agreed, flipped = terms(1, tls=tls), []
    source, destination = site.start("a"), site.start("b", receive=agreed)
    source.order("send", **agreed, peers=link(destination.says("ready")["peers"][0], flip).peers)
    assert destination.says("failed")["error"] == "The stream was corrupted on its way."
    source.says("stayed")
    site.finish(source)


@pytest.mark.parametrize("tls", [False, True])
def test_the_link_sees_the_state_only_if_it_is_trusted(site, link, tls):
    agreed = terms(1, tls=tls)
    source, destination = site.start("a"), site.start("b", receive=agreed)
    relay = link(destination.says("ready")["peers"][0])
    source.order("send", **agreed, peers=relay.peers)
    destination.says("confirmed")
    assert (b'"chain"' in relay.seen, bytes(1000) in relay.seen) == (not tls, not tls)
    assert bytes.fromhex(agreed["secret"]) not in relay.seen


@pytest.mark.parametrize(
    ("tls", "wrong"), [(False, "secret"), (True, "secret"), (True, "tls"), (True, "plain")]
)
def test_strangers_are_refused_and_spoil_nothing(site, tls, wrong):
    agreed = terms(1, tls=tls)
    source, destination = site.start("a"), site.start("b", receive=agreed)
    peers = destination.says("ready")["peers"]
    forged = {"secret": {"secret": "00" * 32}, "tls": {"tls": certificate()}, "plain": {"tls": None}}[wrong]
    source.order("send", **agreed | forged | {"move": 7}, peers=peers)
    assert "Could not connect and authenticate" in source.says("stayed")["error"]

    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(tuple(peers[0]))) for _ in range(100)]
        idle[-1].sendall(os.urandom(1000))
        idle[-2].close()
        source.hand_over(destination, agreed)
    site.finish(destination)
