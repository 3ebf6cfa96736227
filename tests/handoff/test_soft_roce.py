"""Handoffs between two guests, over librdmacm and the kernel's RDMA in software, by a user without rights."""

import shlex
import tempfile
from pathlib import Path

import pytest

from benchmarks.handoff_rig import CHECKOUT, terms, until
from tests.handoff.conftest import PROGRAM, Site
from tests.support.guests import NETWORK, needs_guests, running_guests

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200), needs_guests]

MEGABYTES = 8
SIZE = ("--megabytes", str(MEGABYTES))
PACKETS = MEGABYTES * 2**20 // 4096  # at the least, since none holds more
ROCE = "INPUT -p udp --dport 4791 -j DROP"
# Takes the place of `python` in a Job.
REMOTE_PYTHON = """#!/bin/sh
chown -R 1500 .
exec {ssh} "cd $PWD; echo \\$\\$ >/run/job; ulimit -l {locked}; exec env NAME=$NAME PYTHONPATH=/opt \\
    MOORAGE_MOVE_DIR=$MOORAGE_MOVE_DIR setpriv --reuid=ada --regid=ada --clear-groups python3 $*" </dev/null
"""


@pytest.fixture(scope="module")
def shared():
    with tempfile.TemporaryDirectory(prefix="moorage-roce-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def guests(shared):
    with running_guests(2, memory_mb=1024, shared={shared: shared}) as guests:
        for guest in guests:
            guest.put(CHECKOUT / "moorage_handoff", "/opt/moorage_handoff")
            guest.put(PROGRAM, "/opt/program.py")
            guest.run("python3 -m compileall -q /opt/moorage_handoff")
            guest.add_rdma()
        yield guests


@pytest.fixture
def site(shared, guests):
    site = Site(Path(tempfile.mkdtemp(dir=shared)))
    yield site
    for guest in guests:
        end_job(guest)
        guest.run("iptables -F")
    for job in site.jobs:
        job.kill()


def end_job(guest):
    guest.run("[ ! -e /run/job ] || kill -9 $(cat /run/job) || :; rm -f /run/job")


def start(site, guest, name, *arguments, locked="8192", **options):
    python = site.home / f"python-{name}"
    python.write_text(REMOTE_PYTHON.format(ssh=shlex.join(guest.ssh), locked=locked))
    python.chmod(0o755)
    return site.start(name, *SIZE, *arguments, program="/opt/program.py", python=python, **options)


def begin(site, guests, *, tls=False, locked="8192", **others):
    agreed = terms(1, tls=tls, fabric=[f"{NETWORK}.0/24"], **others)
    source = start(site, guests[0], "a", locked=locked)
    destination = start(site, guests[1], "b", locked=locked, receive=agreed)
    peers = destination.says("ready")["peers"]
    site.works(source)
    source.order("send", **agreed, peers=peers)
    return source, destination


def packets_received(guest):
    return int(guest.read("/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts"))


def moved_by(site, guests, **options):
    source, destination = begin(site, guests, **options)
    status = source.says("handed_over", "stayed")
    assert status["word"] == "handed_over", (status, source.output(), destination.output())
    assert destination.says("confirmed")["transport"] == status["transport"]
    end_job(guests[0])
    site.finish(destination, *SIZE)
    return status["transport"], source.output()


@pytest.mark.parametrize(("tls", "locked"), [(False, "8192"), (True, "unlimited")])
def test_the_state_crosses_the_rdma_device(site, guests, tls, locked):
    before = packets_received(guests[1])
    assert moved_by(site, guests, tls=tls, locked=locked) == ("rdma", "")
    assert packets_received(guests[1]) - before > PACKETS


@pytest.mark.parametrize("obstacle", ["firewall", "little locked memory"])
def test_tcp_carries_the_state_if_rdma_cannot_connect(site, guests, obstacle):
    if obstacle == "firewall":
        guests[1].run(f"iptables -A {ROCE}")
    before = packets_received(guests[1])
    transport, said = moved_by(site, guests, locked="unlimited" if obstacle == "firewall" else "64")
    assert transport == "tcp"
    assert "doesn't work, so TCP is used" in said
    assert packets_received(guests[1]) - before < PACKETS / 10


@pytest.mark.parametrize("victim", ["destination", "fabric"])
def test_the_source_works_on_after_a_loss_in_the_middle_of_the_data(site, guests, victim):
    # The firewall holds the stream up after a quarter of the state.
    guests[1].run(f"iptables -A {ROCE.replace('DROP', 'ACCEPT')} -m quota --quota {MEGABYTES * 2**18}")
    guests[1].run(f"iptables -A {ROCE}")
    before = packets_received(guests[1])
    source, destination = begin(site, guests, pause_seconds=20)
    until(lambda: packets_received(guests[1]) - before > PACKETS / 5, source.output)
    if victim == "destination":
        end_job(guests[1])
    assert source.says("stayed")["transport"] == "rdma"
    if victim == "fabric":
        destination.says("failed")
    site.finish(source, *SIZE)
    assert not site.steps_of(destination)
