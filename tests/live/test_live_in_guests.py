"""The real CRIU and the real privileged part, between two emulated guests. The tests play Moorage."""

import itertools
import json
import signal

import pytest

from benchmarks import live_rig
from benchmarks.handoff_rig import until
from benchmarks.live_rig import HELPER, LiveJob, live_terms
from tests.support.guests import needs_guests

pytestmark = [pytest.mark.slow, needs_guests, pytest.mark.timeout(1500)]

PROGRAM = "python3 /opt/program.py . 8"
# What is under test in a failure isn't how the rounds converge.
ONE_ROUND = {"MOORAGE_LIVE_ROUNDS": "1"}
COUNTER = "while :; do echo step $((n++)); sleep 0.5; done"
numbers = itertools.count(1)


@pytest.fixture(scope="module")
def nodes():
    with live_rig.live_guests() as found:
        yield found


class Workload:
    def __init__(self, home, guests):
        self.home, self.guests, self.name, self.jobs = home, guests, f"w{next(numbers)}", []

    def start(self, node, *script, **options):
        name = f"{self.name}-{len(self.jobs)}"
        self.jobs.append(LiveJob(self.home, self.guests[node], name, *script, **options))
        return self.jobs[-1]

    def running(self, script, **options):
        source = self.start(0, script, **{"env": ONE_ROUND, **options})
        source.works()
        return source

    def send(self, source, *, tls=False, **options):
        agreed = live_terms(next(numbers), tls=tls)
        destination = self.start(1 - self.guests.index(source.guest), receive=agreed, **options)
        source.order("send", **agreed, peers=destination.says("ready")["peers"])
        self.move = agreed["move"]
        until(lambda: source.status["move"] == self.move)
        return destination

    def refused(self, source, **options):
        """The reason, once the source is at work again."""
        destination = self.send(source, **options)
        why = source.says("stayed")["error"]
        source.works()
        assert "step" not in destination.output()
        destination.kill()
        return why


@pytest.fixture
def workload(nodes):
    yield (made := Workload(*nodes))
    for job in made.jobs:
        job.kill()


def steps(*jobs):
    return [int(line.split()[1]) for job in jobs for line in job.output().splitlines() if line[:4] == "step"]


def stands_still(source):
    seen = source.output()
    source.guest.run("sleep 2")
    return source.output() == seen


def test_a_program_moves_twice_and_loses_neither_a_step_nor_a_byte(workload):
    script = f"(sleep 9999 &); trap 'echo warned' USR2; {PROGRAM} & until wait $! || (($? < 128)); do :; done"
    first = workload.running(f"{script}; exit 7", env={})
    second = workload.send(first, tls=True, before="ulimit -n 500", env=ONE_ROUND)
    assert second.says("confirmed")["loading_seconds"] is not None
    status = first.says("handed_over", having="pause_seconds")
    assert status["rounds"] > 1
    assert status["pause_bytes"] < status["state_bytes"] < status["sent_bytes"]
    assert status["transport"] == "tcp"
    second.order("work", workload.move)
    for number in (signal.SIGCONT, signal.SIGTERM):
        first.signal(number)
    first.wait()
    assert "signal" not in first.output()

    program = second.pids("^.opt.program.py$")[-1]  # found through the destination's cgroup
    assert second.guest.run(f"prlimit --pid {program} --nofile -o HARD --noheadings").strip() == "500"
    assert second.guest.run(f"stat -c %U /proc/{program}").strip() == "ada"
    second.says("working")

    third = workload.send(second)
    third.says("confirmed")
    second.kill()
    assert third.pids("^9999$")
    third.guest.run(f"kill -USR2 {third.pids('moorage_live')[0]}")
    until(lambda: "warned" in third.output())
    (third.work / "finish").touch()
    assert third.wait() == [7]
    assert third.output().endswith("intact\n")

    counts = live_rig.rows(third.work)
    assert steps(first, second, third) == [int(row[0]) for row in counts] == list(range(len(counts)))
    assert [node for node, _ in itertools.groupby(row[1] for row in counts)] == ["g1", "g2", "g1"]
    assert sorted(clock := [float(row[3]) for row in counts]) == clock


@pytest.mark.parametrize(
    ("at_source", "at_destination"),
    [({}, {}), ({"MOORAGE_LIVE_ROUNDS": "0"}, {}), (ONE_ROUND, {"MOORAGE_LIVE_LAZY": "0"})],
    ids=["as usual", "no rounds", "nothing late"],
)
def test_memory_of_every_kind_arrives_as_it_was(workload, at_source, at_destination):
    for guest in workload.guests:  # 9p without a cache has no shared mappings
        guest.run(f"echo mapped >/tmp/{workload.name}", user="ada")
    source = workload.running(f"exec python3 /opt/restless.py /tmp/{workload.name}", env=at_source)
    destination = workload.send(source, env=at_destination)
    assert destination.says("confirmed", "failed")["error"] is None
    source.kill()
    destination.works()
    (source.work / "finish").touch()
    assert destination.wait() == [0], destination.output()[-999:]
    assert destination.output().endswith("intact\n")
    assert destination.guest.read(f"/tmp/{workload.name}") == "wapped\n"


def test_a_destination_without_room_for_the_pages_twice_frees_them_as_it_loads_them(workload):
    source = workload.running("python3 /opt/program.py . 256; exit $?")
    own = "/sys/fs/cgroup$(cut -d: -f3 /proc/$$/cgroup)"
    limit = f"echo +memory >/sys/fs/cgroup/cgroup.subtree_control; echo 430M >{own}/memory.max"
    destination = workload.send(source, before=limit, env={"SLURM_MEM_PER_NODE": "430"})
    assert destination.says("confirmed", "failed")["error"] is None
    source.kill()
    (source.work / "finish").touch()
    assert destination.wait() == [7]
    assert destination.output().endswith("intact\n")


def test_a_move_that_fails_before_the_hand_over_leaves_the_program_whole(workload):
    one, two = workload.guests
    source = workload.running(f"exec 5>>/tmp/{workload.name}; {PROGRAM}")

    destination = workload.send(source)
    until(lambda: source.status["transport"] or source.status["word"] != "copying")
    destination.kill()
    source.says("stayed")
    source.works()

    assert "No such file or directory" in workload.refused(source)

    two.run(f"touch /tmp/{workload.name}", user="ada")
    two.write("/usr/local/sbin/criu", '#!/bin/sh\n[ $1 != swrk ] && exec /usr/sbin/criu "$@"', mode=0o755)
    try:
        assert "CRIU's restore failed" in workload.refused(source)
    finally:
        two.run("rm /usr/local/sbin/criu")

    assert not one.run(f"ls /proc/{source.pids('moorage-live')[-1]}/root/run/moorage-live")
    (source.work / "finish").touch()
    assert source.wait() == [7]
    assert source.output().endswith("intact\n")
    assert steps(source) == list(range(len(steps(source))))


def test_a_source_that_handed_over_stands_still_until_it_is_told_to_work(workload):
    source = workload.running(f"{PROGRAM}; exit $?")
    destination = workload.send(source)
    destination.says("running", "confirmed")
    source.order("abort", workload.move)
    source.signal(signal.SIGCONT)
    assert stands_still(source)
    source.guest.run(f"kill -KILL {source.pids('^criu')[0]}")
    assert stands_still(source)
    destination.kill()
    source.order("work", workload.move)
    source.says("stayed")
    source.works()
    (source.work / "finish").touch()
    assert source.wait() == [7]
    assert source.output().endswith("intact\n")


def test_a_signal_to_the_whole_job_reaches_the_program_once(workload):
    source = workload.running(f"exec {PROGRAM}")
    source.signal(signal.SIGTERM)
    until(lambda: "signal 15" in source.output())
    source.guest.run(f"kill -USR1 {source.pids('moorage_live')[0]}")
    until(lambda: "signal 10" in source.output())
    assert source.output().count("signal 15") == 1


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        pytest.param(f"exec 5<>/dev/tcp/127.0.0.1/22; {COUNTER}", "a network socket", id="connection"),
        pytest.param(f"mkfifo /tmp/fifo; exec 5<>/tmp/fifo; {COUNTER}", "a named pipe", id="fifo"),
        pytest.param(f"exec 5>/tmp/lock; flock 5; {COUNTER}", "holds a lock", id="lock"),
        pytest.param(f"exec unshare -Urm bash -c '{COUNTER}'", "namespaces of its own", id="container"),
    ],
)
def test_what_cannot_be_carried_is_named(workload, script, reason):
    source = workload.running(script)
    assert reason in workload.refused(source)
    assert (source.status["rounds"], source.status["sent_bytes"]) == (0, 0)


@pytest.mark.parametrize(
    ("opens", "reason"),
    [
        pytest.param("exec 5<>/dev/tcp/127.0.0.1/22", "TCP connection", id="by CRIU"),
        pytest.param("mkfifo late; exec 5<>late", "a named pipe or another special file", id="by the keeper"),
    ],
)
def test_what_is_opened_during_the_copy_is_refused_in_the_pause(workload, opens, reason):
    one, cue = workload.guests[0], f"/tmp/{workload.name}"
    script = f"cd; until [ -e {cue} ]; do echo step 0; sleep 0.5; done; {opens}; rm {cue}; {COUNTER}"
    source = workload.running(script)
    wait = f"install -o ada /dev/null {cue}; while [ -e {cue} ]; do sleep 0.1; done"
    one.write("/usr/local/sbin/criu", f'#!/bin/sh\n{wait}; rm $0; exec /usr/sbin/criu "$@"', mode=0o755)
    assert reason in workload.refused(source)
    assert source.status["rounds"] == 1


def test_a_restore_gives_nobody_what_is_not_theirs(workload):
    two, path = workload.guests[1], f"/tmp/{workload.name}"
    source = workload.running(f"exec 5>>{path}; {COUNTER}")
    two.run(f"echo private >{path}.root; ln -s {path}.root {path}")
    assert "Permission denied" in workload.refused(source)
    assert "different ids" in workload.refused(source, user="bob")

    # The source's supervisor still names its old key, so only the destination's keeper can tell.
    for guest, words in ((two, "different keys"), (source.guest, "signed with another key")):
        guest.run("cp -p /etc/moorage/live.key /root/key; echo more >>/etc/moorage/live.key")
        try:
            assert words in workload.refused(source)
        finally:
            guest.run("mv /root/key /etc/moorage/live.key")

    two.run(f"rm {path}; install -o ada /dev/null {path}")
    source.guest.run("echo extra:x:1600:ada >>/etc/group")
    try:
        member = workload.running(COUNTER)
    finally:
        source.guest.run("sed -i /^extra:/d /etc/group")
    assert "group 1600" in workload.refused(member)


def test_the_program_has_its_owners_rights_and_sees_only_its_job(workload):
    checks = "id -u; ls /run/moorage-live; cat /etc/moorage/live.key; grep 'NoNew\\|CapEff' /proc/$$/status"
    job = workload.start(0, f"{checks}; cat /proc/[0-9]*/comm; exit 3")
    assert job.wait() == [3]
    lines = job.output().splitlines()
    assert lines[0] == "1500"
    assert all(line.endswith("Permission denied") for line in lines[1:3])
    assert [line.split()[1] for line in lines[3:5]] == ["0" * 16, "1"]
    assert lines[5:7] == ["moorage-live", "bash"]
    assert "sshd" not in lines


def test_the_privileged_part_serves_only_a_users_own_supervisor(workload):
    one = workload.guests[0]
    assert json.loads(one.run(f"sudo -n {HELPER} probe", user="ada"))["why_not"] == ""
    assert "Usage" in one.run(f"sudo -n {HELPER} run 2>&1 </dev/null", user="ada", check=False)
    job = workload.start(0, "exit 3", user="root")
    assert job.wait() == [3]
    assert "never root" in job.status["abilities"]["why_not"]
