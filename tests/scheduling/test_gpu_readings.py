"""From an exporter's answer to charts, energy and idle GPUs."""

import json
from datetime import timedelta
from decimal import Decimal
from io import BytesIO

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from PIL import Image

from billing.actions.closing import close_month
from federation.actions.sampling import record_gpus, thin_samples
from federation.charts import machine_history, trace
from federation.hardware.gpus.formats import read_gpus
from federation.models import Cluster, Machine
from federation.models.samples import MachineSample
from federation.signals import machines_changed
from scheduling import gpu_tasks, queues
from scheduling.actions.energy import book_energy
from scheduling.actions.idling import mind_idle_gpus, set_idle_policy
from scheduling.actions.mailing import mail_warnings
from scheduling.models import Attempt, Workload
from scheduling.models.telemetry import AttemptSample, IdleSpell
from scheduling.site.sampling import holders_on, record_use, sweep_gpus
from tenants.models import UsageRow
from tests.support import rows
from tests.support.exporter import dcgm, running_exporter
from tests.support.money import JANUARY, at, used
from tests.support.pages import body, signed_in, visitor, words

pytestmark = pytest.mark.usefixtures("unscoped")
NODE = "hq-h100-1"
BUSY, IDLE = [90] * 8, [0] * 8


class Bench:
    """A node that is read each minute, by a clock that the test moves."""

    def __init__(self, world, monkeypatch):
        self.world, self.acme = world, world.customer("acme")
        self.cluster = Cluster.objects.get(name="hq")
        self.machine = Machine.objects.create(cluster=self.cluster, name=NODE)
        self.now = timezone.now().replace(minute=0, second=0, microsecond=0)
        monkeypatch.setattr(timezone, "now", lambda: self.now)

    def start(self, gpus=2, customer=None, **fields):
        workload = (customer or self.acme).submit(gpus=gpus, cluster="hq", gpu_model="h100", **fields)
        return rows.run(workload, ago=timedelta(0))

    def read(self, utilisations, minutes=1, **more):
        for _ in range(minutes):
            self.now += timedelta(minutes=1)
            outcomes = {NODE: read_gpus(dcgm(utilisations, **more))} if utilisations else {}
            record_gpus(self.cluster, outcomes, self.now)
            record_use(self.cluster, outcomes, holders_on(self.cluster), self.now)
            book_energy()
            mind_idle_gpus()

    def policy(self, **values):
        set_idle_policy(self.world.staff, **{"warn_minutes": 3, "reclaim_minutes": 2} | values)

    def readings(self, workload, customer=None):
        return self.world.api((customer or self.acme).member).get(f"/api/v1/workloads/{workload}/readings/")


@pytest.fixture
def bench(world, monkeypatch, settings):
    settings.GPU_SECONDS = 60
    return Bench(world, monkeypatch)


def spells():
    return list(IdleSpell.objects.order_by("pk").values_list("state", flat=True))


@pytest.mark.parametrize("tunnel", [False, True])
def test_a_sweep_fills_the_machine_and_empties_it_when_unreadable(bench, settings, tmp_path, sshd, tunnel):
    access = {"partitions_file": "/nowhere", "work_root": "/nowhere"}
    access |= sshd.access | {"tunnel_host": "127.0.0.1"} if tunnel else {}
    (tmp_path / "hq.json").write_text(json.dumps(access))
    settings.SECRETS_DIR, logins, told = str(tmp_path), sshd.logins(), []

    def hear(cluster, **rest):
        told.append(cluster)

    machines_changed.connect(hear)
    workload, machine = bench.start(), bench.machine
    with running_exporter() as exporter:
        url = exporter.serve("metrics", dcgm(BUSY, labels=',emulated="true"'))
        Machine.objects.update(metrics_url=url, watts=2500, celsius=21, bmc_seen_at=bench.now)
        bench.now = began = bench.now + timedelta(minutes=1)
        sweep_gpus(bench.cluster)
        machine.refresh_from_db()
        assert [(gpu.utilisation, gpu.emulated) for gpu in machine.gpu_readings] == [(90, True)] * 8
        assert (machine.gpus_seen_at, machine.gpus_error) == (began, "")
        assert "Its GPUs Emulated" in words(signed_in(bench.acme.member).get(f"/workloads/{workload}/"))
        exporter.serve("metrics", lambda handler: handler.reply(503))
        bench.now += timedelta(minutes=1)
        sweep_gpus(bench.cluster)
    machine.refresh_from_db()
    assert (machine.gpus, machine.gpus_seen_at, machine.gpus_error) == ([], began, "127.0.0.1 answered 503.")
    assert (told, sshd.logins() > logins) == ([bench.cluster] * 2, tunnel)
    assert bench.readings(workload).json()["gpus"] == []
    assert list(machine.samples.values_list("gpu_watts", "watts", "celsius")) == [(2400, 2500, 21)]
    assert all(title in machine_history(machine) for title in ("Machine power", "Inlet", "GPU utilisation"))


def test_only_clusters_with_something_to_read_are_swept_and_not_too_often(bench, monkeypatch):
    sent = []
    monkeypatch.setattr(queues, "send", lambda task, queue, *rest: sent.append((task, queue)))
    gpu_tasks.wake_gpu_sweeps()
    Machine.objects.update(metrics_url="ssh://hq-h100-1")
    gpu_tasks.wake_gpu_sweeps()
    gpu_tasks.wake_gpu_sweeps()
    assert sent == [(gpu_tasks.sweep_gpus.name, "site.hq")]


def test_a_workload_sees_only_its_own_gpus_while_it_held_them(bench):
    rival = bench.world.customer("rival")
    ours, theirs = bench.start(), bench.start(1, rival)
    bench.read([20, 40, 99, 0, 0, 0, 0, 0], 2)
    seen = bench.readings(ours).json()
    assert [(gpu["node"], gpu["index"], gpu["utilisation"]) for gpu in seen["gpus"]] == [
        (NODE, 0, 20),
        (NODE, 1, 40),
    ]
    (sample,) = seen["samples"]
    figures = {"utilisation": 30, "busiest": 40, "memory_mb": 3072, "gpu_watts": 600, "gpu_celsius": 41}
    assert figures.items() <= sample.items()
    assert bench.readings(theirs).status_code == 404

    rows.end(ours)
    before, successor = holders_on(bench.cluster), bench.start(2, rival)
    bench.now += timedelta(seconds=5)
    record_use(bench.cluster, {NODE: read_gpus(dcgm(BUSY))}, before, bench.now)
    assert bench.readings(successor, rival).json()["samples"] == []  # it started during that sweep
    bench.read([77] * 8)
    assert (bench.readings(ours).json()["samples"], bench.readings(ours).json()["gpus"]) == ([sample], [])
    assert [s["utilisation"] for s in bench.readings(successor, rival).json()["samples"]] == [77]
    page = words(signed_in(bench.acme.member).get(f"/workloads/{ours}/"))
    assert ("GPU utilisation 30 %" in page, "GPU energy, not billed 20.0 Wh" in page) == (True, True)


def test_a_node_whose_cards_are_not_slurms_gpus_is_tied_to_nobody(bench):
    workload = bench.start()
    bench.read([0] * 7)
    assert bench.readings(workload).json()["samples"] == []


def test_a_sweep_takes_as_many_queries_for_eight_workloads_as_for_one(bench):
    def queries():
        bench.read(BUSY)
        with CaptureQueriesContext(connection) as made:
            bench.read(BUSY)
        return len(made)

    bench.start(1)
    few = queries()
    for _ in range(7):
        bench.start(1)
    assert (queries(), AttemptSample.objects.count()) == (few, 8)


def test_history_grows_coarser_then_goes_and_a_gap_stays_a_gap(bench):
    bench.read([10] * 8, 9)
    bench.read(None, 10)
    bench.read([50] * 8, 3)
    samples = list(bench.machine.samples.all())
    assert [(s.readings, s.utilisation) for s in samples] == [(9, 10), (3, 50)]
    assert len(trace(samples, "utilisation", "", "%", bench.now).stretches) == 2
    for _ in range(2):
        thin_samples(MachineSample, bench.now + timedelta(hours=5))
    hourly = MachineSample.objects.values_list("seconds", "readings", "utilisation", "busiest", "watts")
    assert list(hourly) == [(3600, 12, 20, 50, None)]
    thin_samples(MachineSample, bench.now + timedelta(days=4))
    assert not MachineSample.objects.exists()


def test_energy_is_booked_once_in_coarse_rows_and_not_while_unread(bench):
    workload = bench.start()
    bench.read(BUSY, 65)
    record_use(bench.cluster, {NODE: read_gpus(dcgm(BUSY))}, holders_on(bench.cluster), bench.now)
    bench.read(None, 10)
    bench.read(BUSY, 5)
    rows.end(workload)
    book_energy()
    book_energy()
    ledger = UsageRow.objects.filter(meter="gpu_watt_hours", workload=workload.pk, tenant=bench.acme.tenant)
    first, second = ledger.order_by("pk")
    assert (first.quantity, second.quantity, first.end) == (600, 100, second.start)
    assert bench.readings(workload).json()["watt_hours"] == 700
    period = f"first={first.start.date()}&last={second.end.date()}"
    assert "GPU energy (kWh) 0.70" in words(signed_in(bench.acme.owner).get(f"/usage/?{period}"))
    bench.now += timedelta(days=4)
    gpu_tasks.thin_history()
    assert bench.readings(workload).json() | {"seen_at": None} == {
        "seen_at": None,
        "emulated": False,
        "watt_hours": 700,
        "gpus": [],
        "samples": [],
    }


def test_energy_changes_no_invoice_and_no_export_that_does_not_ask_for_it(world):
    acme, api = world.customer("acme"), world.api(world.staff)
    used(acme, at(1, 5))

    def export(more=""):
        return api.get(f"/api/v1/usage/?from=2024-01-01T00:00:00Z&to=2024-02-01T00:00:00Z{more}")

    def everything():
        (draft,) = close_month(world.staff, JANUARY, acme.tenant).drafts
        exports = [body(export(more)) for more in ("", "&format=csv", "&group_by=project", "&format=focus")]
        return list(draft.lines.values_list("description", "quantity", "amount")), exports

    before = everything()
    used(acme, at(1, 5), meter="gpu_watt_hours", quantity=Decimal(700))
    assert everything() == before
    assert [(row["meter"], row["quantity"]) for row in json.loads(body(export("&energy=true")))] == [
        ("gpu_watt_hours", 700)
    ]
    assert export("&energy=true&group_by=project").status_code == 400


def test_the_owner_gets_one_mail_with_the_chart_and_nothing_is_reclaimed_by_default(bench, mailoutbox):
    bench.policy()
    workload = bench.start()
    bench.read(IDLE, 3)
    assert spells() == []
    for _ in range(3):
        bench.read(IDLE, 3)
        mail_warnings()
    (mail,) = mailoutbox
    assert mail.to == ["member@acme.example"]
    assert ("has not used its 2 GPUs" in mail.body, f"/workloads/{workload}/" in mail.body) == (True, True)
    assert 'src="cid:picture"' in mail.alternatives[0][0]
    assert Image.open(BytesIO(mail.attachments[0].get_payload(decode=True))).format == "PNG"
    assert "Idle GPUs: It has not used" in words(signed_in(bench.acme.member).get(f"/workloads/{workload}/"))
    (row,) = bench.world.api(bench.world.staff).get("/api/v1/idle-workloads/?state=idle").json()["results"]
    assert (row["workload"], row["idle_gpus"], row["reclaim_at"]) == (workload.pk, 2, None)
    assert rows.fresh(workload).cancelled_by == ""

    bench.read(BUSY)
    assert (spells(), rows.fresh(workload).notes) == (["woke"], [])
    bench.read(IDLE, 4)
    mail_warnings()
    assert (spells(), len(mailoutbox)) == (["woke", "idle"], 1)


def test_work_is_reclaimed_only_once_its_mailed_notice_has_run_out(bench, mailoutbox):
    bench.policy()
    workload = bench.start()
    bench.read(IDLE, 4)
    mail_warnings()
    bench.policy(reclaim=True)
    bench.read(IDLE, 5)  # the mail server is away
    mail_warnings()
    bench.read(IDLE)
    assert ["within 2 minutes" in mail.body for mail in mailoutbox] == [False, True]
    assert rows.fresh(workload).cancelled_by == ""
    bench.read(IDLE)
    assert "stay idle after a warning" in rows.fresh(workload).cancelled_by
    assert spells() == ["superseded", "reclaimed"]


@pytest.mark.parametrize(
    ("meanwhile", "state"),
    [
        (lambda bench: bench.read(BUSY), "woke"),
        (lambda bench: bench.read([0, 60, *IDLE[2:]]), "superseded"),
        (lambda bench: bench.read([0, None, *IDLE[2:]]), "superseded"),
        (lambda bench: bench.read(None), "unknown"),
        (lambda bench: setattr(bench, "now", bench.now + timedelta(hours=1)), "unknown"),
        (lambda bench: bench.policy(threshold=1), "unknown"),
        (lambda bench: bench.policy(reclaim=False), "superseded"),
        (lambda bench: bench.policy(reclaim_minutes=30), "idle"),
        (lambda bench: bench.policy(enabled=False), "ended"),
    ],
)
def test_work_that_stirs_or_cannot_be_read_after_its_warning_is_spared(bench, meanwhile, state):
    bench.policy(reclaim=True)
    workload = bench.start()
    bench.read(IDLE, 4)
    mail_warnings()
    meanwhile(bench)
    bench.read(IDLE, 3)
    assert (spells()[0], rows.fresh(workload).cancelled_by) == (state, "")


@pytest.mark.parametrize(
    ("utilisations", "changes", "warned"),
    [
        ([None] * 8, {}, []),
        ([6] * 8, {}, []),
        (IDLE, {"kept": True, "kind": "replica"}, []),
        (IDLE, {"kept": True, "kind": "notebook"}, []),
        (IDLE, {"reason": "Suspended by the cluster's staff."}, []),
        (IDLE, {"tier": "guaranteed"}, [2]),
        (IDLE, {"array": "0-9"}, [2]),
        ([0, *BUSY[1:]], {}, [1]),
    ],
)
def test_some_work_is_never_warned_and_some_never_reclaimed(bench, utilisations, changes, warned):
    bench.policy(reclaim=True)
    workload = bench.start()
    (Attempt if "reason" in changes else Workload).objects.update(**changes)
    for _ in range(2):
        bench.read(utilisations, 4)
        mail_warnings()
    assert list(IdleSpell.objects.values_list("idle_gpus", flat=True)) == warned
    assert rows.fresh(workload).cancelled_by == ""


def test_staff_edit_the_policy_in_the_admin_and_the_api_refuses_nonsense(world):
    api, url = world.api(world.staff), "/api/v1/idle-policy/"
    form = {
        "enabled": "on",
        "threshold": 2,
        "warn_minutes": 30,
        "reclaim_minutes": 9,
        "reclaim_tiers": "flexible",
    }
    saved = visitor("localhost", world.staff.user).post("/admin/scheduling/idlepolicy/", form)
    assert saved.status_code == 302
    assert api.get(url).json() == form | {"enabled": True, "reclaim": False, "reclaim_tiers": ["flexible"]}
    for wrong in ({"threshold": "NaN"}, {"threshold": 99}, {"warn_minutes": 0}, {"reclaim_tiers": ["gold"]}):
        assert api.patch(url, wrong).status_code == 400, wrong
    assert api.patch(url, {"reclaim_tiers": []}).json()["reclaim_tiers"] == []
    assert world.api(world.customer("acme").owner).patch(url, {"reclaim": True}).status_code == 403


def test_the_command_lists_idle_work_and_edits_the_policy(command_of, bench):
    moorage, workload = command_of(bench.world.staff), bench.start()
    policy = moorage("hardware idle-policy --warn-minutes 1 --threshold 0 --reclaim-tier reclaimable --json")
    assert (policy["threshold"], policy["reclaim"], policy["reclaim_tiers"]) == (0, False, ["reclaimable"])
    bench.read(IDLE, 2)
    assert workload.pk in moorage("hardware idle")
    bench.read(BUSY)
    assert (moorage("hardware idle --json"), len(moorage("hardware idle --all --json"))) == ([], 1)
