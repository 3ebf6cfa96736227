"""The site worker's sweep and commands, against BMCs on real sockets."""

import logging
import os
import signal
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone

from federation.actions import bmc_readings
from federation.actions.operations import request_operation
from federation.bmcs import close_bmcs
from federation.models import BmcOperation, Cluster, Machine, MachineEvent
from federation.signals import machines_changed
from scheduling import queues
from scheduling.site import commanding, polling
from scheduling.site.applying import apply_requests
from tenants.actions.requests import approve_request
from tenants.errors import Refused
from tenants.models import ChangeRequest
from tests.support import bmc as fake
from tests.support.bmc import LOG, PASSWORD, POWER, RESET, ROOT, SYSTEM, THERMAL, FakeBmc, entry, soon

Action = BmcOperation.Action


class Room:
    """The machines of `hq`, with this test in the part of its site worker."""

    def __init__(self, world, stack):
        self.staff, self.stack, self.cluster = world.staff, stack, Cluster.objects.get(name="hq")

    def at(self, url, **fields):
        name = f"box{Machine.objects.count()}"
        fields = {"bmc_secret": "rack"} | fields
        return Machine.objects.create(cluster=self.cluster, name=name, bmc_url=url, **fields)

    def add(self, **fields):
        bmc = self.stack.enter_context(FakeBmc())
        return self.at(bmc.url, **fields), bmc

    def sweep(self, *machines):
        """With those machines due."""
        Machine.objects.filter(pk__in=[machine.pk for machine in machines]).update(bmc_due_at=None)
        polling.sweep_bmcs(self.cluster)
        for machine in machines:
            machine.refresh_from_db()

    def ask(self, machine, action, argument="", rule="A test allows it"):
        return request_operation(self.staff, machine, action, argument, reason="Why not", rule=rule).request

    def apply(self, *requests):
        """Until they have ended, without their pauses."""

        def ended():
            ChangeRequest.objects.filter(state="approved").update(not_before=timezone.now())
            apply_requests(self.cluster, ChangeRequest.Kind.BMC)
            for request in requests:
                request.refresh_from_db()
            return all(request.finished_at for request in requests)

        soon(ended)
        return [request.state for request in requests]


@pytest.fixture
def woken(monkeypatch):
    sent = []
    monkeypatch.setattr(queues, "send", lambda task, queue, *rest: sent.append((task, queue)))
    return sent


@pytest.fixture
def room(world, unscoped, settings, tmp_path, monkeypatch, woken):
    settings.SECRETS_DIR = str(tmp_path)
    fake.write_secret(tmp_path)
    monkeypatch.setattr(commanding, "FOLLOW_AFTER", timedelta(0))
    monkeypatch.setattr(commanding, "LOOK_SECONDS", 0.02)
    with ExitStack() as stack:
        yield Room(world, stack)
        close_bmcs()


def logged(machine):
    return list(machine.events.filter(kind="log").order_by("id").values_list("text", flat=True))


def test_a_sweep_fills_the_machine_and_announces_it(room):
    machine, bmc = room.add()
    bmc.tree[ROOT]["Oem"] = {"Moorage": {"Emulated": True}}
    bmc.tree[THERMAL]["Fans"][0] |= {"Reading": 0, "Status": fake.status("Critical")}
    asked, announced = [], []
    bmc.quirks["all"] = lambda request: (asked.append(timezone.now()), request.behave())

    def hear(cluster, **rest):
        announced.append(cluster)

    machines_changed.connect(hear)
    room.sweep(machine)
    machines_changed.disconnect(hear)
    assert (machine.power, machine.health, machine.faults) == ("on", "critical", ["Fan 1: critical"])
    assert (machine.watts, machine.celsius, machine.cap_watts, machine.emulated) == (900, 23, None, True)
    assert {
        "name": "Fan 1",
        "kind": "fan",
        "value": 0,
        "unit": "RPM",
        "health": "critical",
    } in machine.sensors
    assert machine.inventory["firmware"] == {"BIOS": "2.1", "BMC 1": "7.0"}
    assert machine.bmc_seen_at <= asked[0]
    assert set(announced) == {room.cluster}
    count = len(bmc.requests)
    room.sweep()
    assert len(bmc.requests) == count


def test_a_silent_bmc_is_unknown_and_asked_ever_less_often_until_it_answers(room, settings):
    machine, bmc = room.add()
    room.sweep(machine)
    seen, pauses = machine.bmc_seen_at, []
    bmc.quirks["all"] = fake.answering(503)
    for _ in range(6):
        room.sweep(machine)
        pauses.append(round((machine.bmc_due_at - timezone.now()).total_seconds() / settings.BMC_SECONDS))
    assert pauses == [1, 2, 4, 8, 10, 10]
    assert (machine.power, machine.health, machine.watts, machine.celsius) == (
        "unknown",
        "unknown",
        None,
        None,
    )
    assert (machine.sensors, machine.bmc_seen_at, machine.inventory["model"]) == ([], seen, "Box 9")
    bmc.quirks.clear()
    room.sweep(machine)
    assert (machine.health, machine.bmc_error, machine.bmc_failures) == ("ok", "", 0)


def test_bmcs_that_misbehave_harm_no_other_poll_and_leak_no_secret(room, settings, caplog):
    settings.BMC_TIMEOUT = 3
    caplog.set_level(logging.DEBUG)
    bad = {}
    for quirk, words in fake.MISBEHAVIOURS.values():
        machine, bmc = room.add()
        bmc.quirks["all"], bad[machine] = quirk, words
    good, bmc = room.add()
    bmc.tree[LOG]["Members"] = [entry(1, f"A login with {PASSWORD}\0 \ud800")]
    room.sweep(good, *bad)
    assert (good.health, good.watts, logged(good)) == ("ok", 900, ["A login with ***"])
    for machine, words in bad.items():
        assert (machine.power, words in machine.bmc_error) == ("unknown", True), machine.bmc_error
    kept = f"{list(Machine.objects.values())} {list(MachineEvent.objects.values())} {caplog.text}"
    assert not any(secret in kept for secret in (PASSWORD, *bmc.sessions))


def test_a_poll_that_outlasts_its_sweep_delays_none_and_is_recorded_later(room, settings, monkeypatch):
    settings.BMC_TIMEOUT = 60
    monkeypatch.setattr(polling, "SWEEP_SECONDS", 0.3)
    (slow, bmc), (quick, other), release = room.add(), room.add(), threading.Event()
    bmc.quirks["GET", POWER] = lambda request: (release.wait(), request.behave())
    for watts in (100, 200):
        other.tree[POWER]["PowerControl"][0]["PowerConsumedWatts"] = watts
        soon(lambda watts=watts: room.sweep(quick) or quick.watts == watts)
    assert Machine.objects.get(pk=slow.pk).bmc_seen_at is None
    release.set()
    soon(lambda: room.sweep() or Machine.objects.get(pk=slow.pk).watts == 900)
    assert bmc.requests.count(("GET", POWER)) == 1


def test_log_entries_are_kept_once_with_their_own_time_and_pruned(room, monkeypatch):
    monkeypatch.setattr(bmc_readings, "KEPT_ENTRIES", 3)
    machine, bmc = room.add()
    bmc.tree[LOG]["Members"] = [entry(1, "one", "Critical"), entry(2, "two", created="0000-00-00")]
    room.sweep(machine)
    room.sweep(machine)
    assert list(machine.events.values_list("text", "severity", "at")) == [
        ("one", "critical", datetime(2024, 5, 1, 8, tzinfo=UTC)),
        ("two", "ok", bmc_readings.UNDATED),
    ]
    before = timezone.now()
    bmc.tree[LOG]["Members"] = [entry(1, "after clearing"), entry(2, "ahead", created="2999-01-01T00:00:00Z")]
    room.sweep(machine)
    room.sweep(machine)
    assert logged(machine) == ["two", "after clearing", "ahead"]
    assert machine.events.filter(at__range=(before, timezone.now())).count() == 2  # its clock is wrong


def test_an_event_causes_a_poll_at_once(room, woken):
    (machine, bmc), happened = room.add(), threading.Event()
    bmc.tree[ROOT]["EventService"] = fake.to(f"{ROOT}/EventService")
    bmc.tree[f"{ROOT}/EventService"] = {"ServerSentEventUri": fake.EVENTS}

    def stream(request):
        assert request.headers["X-Auth-Token"] in bmc.sessions
        request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: hello\n\n")
        happened.wait()
        request.wfile.write(b'id: 1\ndata: {"Events": [{"MessageId": "Alert"}]}\n\n')
        fake.hang(request)

    bmc.quirks["GET", fake.EVENTS] = stream
    room.sweep(machine)
    assert (machine.health, woken) == ("ok", [])
    bmc.tree[SYSTEM]["Status"] = fake.status("Critical")
    happened.set()
    soon(lambda: (queues.SWEEP_BMCS, "site.hq") in woken)
    room.sweep()
    assert Machine.objects.get(pk=machine.pk).faults == ["System 1: critical"]
    assert bmc.requests.count(("GET", fake.EVENTS)) == 1


def test_a_retired_machine_is_logged_out_of_and_unknown(room, woken):
    machine, bmc = room.add()
    room.sweep(machine)
    Machine.objects.update(lifecycle="retired")
    polling.wake_bmc_sweeps()
    room.sweep(machine)
    soon(lambda: not bmc.sessions)
    polling.wake_bmc_sweeps()
    assert (machine.power, machine.watts, woken) == ("unknown", None, [(queues.SWEEP_BMCS, "site.hq")])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"allow_http": False}, "plain HTTP"),
        ({"hosts": ["192.0.2.0/24", "bmc.example"]}, "may not be sent to 127.0.0.1"),
        ({"hosts": []}, "may not be sent"),
        ({"host": ["127.0.0.1"]}, "may have only"),
        ({"allow_http": "no"}, "wrong form"),
    ],
)
def test_a_login_goes_only_where_its_file_allows(room, tmp_path, fields, words):
    machine, bmc = room.add()
    fake.write_secret(tmp_path, **fields)
    room.sweep(machine)
    assert (words in machine.bmc_error, bmc.requests) == (True, [])
    fake.write_secret(tmp_path, hosts=["127.0.0.0/8"])
    room.sweep(machine)
    assert machine.power == "on"


@pytest.mark.parametrize(("name", "words"), [("../rack", "no BMC secret"), ("other", "can't be read")])
def test_a_secret_is_a_file_in_the_bmc_folder(room, name, words):
    machine, _ = room.add(bmc_secret=name)
    room.sweep(machine)
    assert words in machine.bmc_error


def test_a_cycle_waits_for_approval_and_needs_no_slurm(room):
    machine, bmc = room.add()
    room.sweep(machine)
    Cluster.objects.update(state=Cluster.State.LOST)
    room.cluster.refresh_from_db()
    request = room.ask(machine, Action.CYCLE, rule="")
    room.apply()
    assert bmc.resets == []
    approve_request(room.staff, request)
    assert (room.apply(request), bmc.resets) == (["applied"], ["ForceOff", "On"])
    assert machine.events.get(kind="operation").text == "Power-cycle. It is on."
    room.sweep()
    assert Machine.objects.get(pk=machine.pk).bmc_seen_at > request.finished_at
    assert len(bmc.sessions) == 1


@pytest.mark.parametrize(
    ("power", "action", "sent"),
    [
        ("Off", Action.CYCLE, ["On"]),
        ("Off", Action.RESET, ["On"]),
        ("Off", Action.OFF, []),
        ("On", Action.ON, []),
        ("On", Action.RESET, ["ForceRestart"]),
    ],
)
def test_what_is_sent_depends_on_the_power(room, power, action, sent):
    machine, bmc = room.add()
    bmc.tree[SYSTEM]["PowerState"] = power
    assert (room.apply(room.ask(machine, action)), bmc.resets) == (["applied"], sent)


def test_an_operation_that_was_changed_after_approval_is_not_done(room):
    machine, bmc = room.add()
    request = room.ask(machine, Action.ON)
    BmcOperation.objects.update(action=Action.OFF)
    assert (room.apply(request), bmc.requests) == (["failed"], [])


def test_machines_are_capped_at_once_and_each_in_order(room):
    pairs = [room.add() for _ in range(8)]
    together = threading.Barrier(len(pairs), timeout=8)
    for _, bmc in pairs:
        bmc.quirks["PATCH", POWER] = lambda request: (together.wait(), request.behave())
    requests = [room.ask(machine, Action.CAP, watts) for machine, _ in pairs for watts in ("500", "", "700")]
    assert set(room.apply(*requests)) == {"applied"}
    room.sweep()
    for _, bmc in pairs:
        limits = [body["PowerControl"][0]["PowerLimit"]["LimitInWatts"] for _, body in bmc.changes]
        assert limits == [500, None, 700]
    assert set(Machine.objects.exclude(bmc_url="").values_list("cap_watts", flat=True)) == {700}


def test_a_machine_is_booted_from_an_image(room):
    machine, bmc = room.add()
    steps = [(Action.INSERT, "https://images.example/a.iso"), (Action.BOOT, "cd"), (Action.CYCLE, "")]
    requests = [room.ask(machine, *step) for step in (*steps, (Action.EJECT, ""))]
    assert set(room.apply(*requests)) == {"applied"}
    assert [body for _, body in bmc.changes] == [
        {"Image": "https://images.example/a.iso"},
        {"Boot": {"BootSourceOverrideTarget": "Cd", "BootSourceOverrideEnabled": "Once"}},
        {"ResetType": "ForceOff"},
        {"ResetType": "On"},
        {},
    ]


def test_commands_that_cannot_be_done_fail_and_say_why(room, monkeypatch):
    monkeypatch.setattr(commanding, "TO_SHUT_DOWN", timedelta(0))
    (busy, one), (strict, two), (deaf, _) = room.add(), room.add(), room.add()
    one.quirks["all"] = fake.answering(503)
    two.quirks["POST", RESET] = fake.answering(400, {"error": {"message": f"Not with {PASSWORD}"}})
    requests = [
        room.ask(busy, Action.CYCLE),
        room.ask(strict, Action.CYCLE),
        room.ask(deaf, Action.SHUT_DOWN),
    ]
    assert room.apply(*requests) == ["failed"] * 3
    assert [request.tries for request in requests] == [commanding.MOST_TRIES, 1, 1]
    for request, words in zip(requests, ("503", "Not with ***", "should be off"), strict=True):
        assert words in request.result
    assert BmcOperation.objects.exclude(sent_at=None).get().machine == deaf


def test_a_shutdown_that_is_ignored_gives_way_to_the_switch(room):
    machine, bmc = room.add()
    requests = [room.ask(machine, Action.SHUT_DOWN), room.ask(machine, Action.OFF)]
    assert (room.apply(*requests), bmc.resets) == (["failed", "applied"], ["GracefulShutdown", "ForceOff"])


@pytest.mark.parametrize(
    ("action", "state", "sent"),
    [(Action.RESET, "failed", ["ForceRestart"]), (Action.CYCLE, "applied", ["ForceOff", "On"])],
)
def test_a_lost_answer_repeats_nothing(room, action, state, sent):
    machine, bmc = room.add()
    bmc.quirks["POST", RESET] = fake.do_and_hang_up
    assert (room.apply(room.ask(machine, action)), bmc.resets) == ([state], sent)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("action", "killed_at", "arrives", "state", "sent"),
    [
        (Action.CYCLE, "ForceOff", True, "applied", ["ForceOff", "On"]),
        (Action.CYCLE, "ForceOff", False, "failed", []),
        (Action.CYCLE, "On", True, "applied", ["ForceOff", "On"]),
        (Action.CYCLE, "On", False, "applied", ["ForceOff", "On"]),
        (Action.RESET, "ForceRestart", True, "failed", ["ForceRestart"]),
    ],
)
def test_a_worker_killed_mid_command_cycles_once_at_most(
    committed, room, monkeypatch, action, killed_at, arrives, state, sent
):
    (machine, bmc), reached = room.add(), threading.Event()
    request = room.ask(machine, action)

    def stall(message):
        if message.body["ResetType"] != killed_at:
            return message.behave()
        if arrives:
            bmc.change(RESET, message.body)
        reached.set()
        return fake.hang(message)

    bmc.quirks["POST", RESET] = stall
    connection.close()
    if not (worker := os.fork()):
        try:
            apply_requests(room.cluster, ChangeRequest.Kind.BMC)
        finally:
            os._exit(1)
    reached.wait(60)
    os.kill(worker, signal.SIGKILL)
    assert os.waitpid(worker, 0)[1] == signal.SIGKILL
    bmc.quirks.clear()
    monkeypatch.setattr(commanding, "ON_AGAIN_AFTER", timedelta(0))
    if not sent:
        monkeypatch.setattr(commanding, "TO_SWITCH", timedelta(0))
    assert (room.apply(request), bmc.resets, bmc.tree[SYSTEM]["PowerState"]) == ([state], sent, "On")
    assert (commanding.IN_DOUBT in request.result) == (state == "failed")


def test_power_control_against_sushy_tools(room, tmp_path):
    machine = room.at(room.stack.enter_context(fake.sushy_emulator(tmp_path)))
    room.sweep(machine)
    assert (machine.power, machine.bmc_error) == ("off", "")
    for action, argument in (Action.BOOT, "pxe"), (Action.ON, ""), (Action.CYCLE, ""):
        assert room.apply(request := room.ask(machine, action, argument)) == ["applied"], request.result
    room.sweep()
    assert Machine.objects.get(pk=machine.pk).power == "on"


def test_power_control_against_ipmi_sim(room, tmp_path):
    machine = room.at(room.stack.enter_context(fake.ipmi_sim(tmp_path)))
    room.sweep(machine)
    assert (machine.bmc_error, machine.power, machine.health, machine.watts) == ("", "on", "unknown", None)
    fake.write_secret(tmp_path, cipher_suite=3)  # ipmi_sim leaves the question of which it has unanswered
    requests = [room.ask(machine, action) for action in (Action.CYCLE, Action.RESET, Action.SHUT_DOWN)]
    assert room.apply(*requests) == ["applied"] * 3
    assert (tmp_path / "switched").read_text().splitlines() == ["power 0", "power 1", "reset 1", "shutdown 1"]
    room.sweep(machine)
    assert machine.power == "off"
    fake.write_secret(tmp_path, password="not-this-one", cipher_suite=3)
    room.sweep(machine)
    assert (machine.power, "refused the login" in machine.bmc_error) == ("unknown", True)


@pytest.mark.parametrize(
    ("url", "action", "argument", "words"),
    [
        ("", Action.ON, "", "no BMC address"),
        ("ipmi://localhost", Action.CAP, "500", "only the power"),
        *(("https://localhost", Action.CAP, watts, "whole watts") for watts in ("0", "-5", "1e3", "²")),
        ("https://localhost", Action.BOOT, "", "one of pxe"),
        ("https://localhost", Action.INSERT, "file:///a.iso", "URL"),
        ("https://localhost", Action.INSERT, "https://me:pw@images.example/a.iso", "can't hold a login"),
        ("https://localhost", Action.CYCLE, "twice", "no argument"),
    ],
)
def test_bad_arguments_are_refused(room, url, action, argument, words):
    with pytest.raises(Refused, match=words):
        room.ask(room.at(url), action, argument)
