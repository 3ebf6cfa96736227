"""Imported jobs enter the ledger once, and the ledger is checked against Slurm."""

from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import Sum
from django.utils import timezone

from billing.actions.history_accounts import assign_account
from billing.actions.history_checks import accept_difference, ask_for_checks, run_checks, tend_checks
from billing.models.history import LedgerCheck, LedgerDifference, SlurmAccount
from billing.rating.periods import Period
from billing.reading.doubts import doubts_about_jobs
from federation.models import Cluster
from federation.slurm.records import Job, JobState
from portal.admin.attention import needing_attention
from portal.cli.main import main
from scheduling.models import Attempt, MeterMark
from scheduling.site.matching import match_jobs
from scheduling.site.metering import record_runs
from tenants.admin.cells import list_url
from tenants.errors import Conflict, Refused
from tenants.models import Letter, UsageRow
from tests.support.history import load
from tests.support.portal import running_portal

START = datetime(2025, 3, 3, 10, tzinfo=UTC)


def sacct(account, *ids, hour=10):
    times = f"2025-03-03T{hour}:00:00|2025-03-03T{hour}:10:00"
    return "JobID|Account|Start|End|AllocTRES\n" + "".join(f"{i}|{account}|{times}|gres/gpu=2\n" for i in ids)


def in_ledger():
    return UsageRow.objects.filter(meter="gpu_seconds").aggregate(total=Sum("quantity"))["total"] or 0


def test_a_job_is_counted_once_whether_it_is_metered_or_imported_first(world, unscoped):
    acme, hq = world.customer("acme"), Cluster.objects.get(name="hq")

    def meter(job_id, **fields):
        times = {"started": START, "ended": START + timedelta(minutes=10), "elapsed_seconds": 600}
        job = Job(id=job_id, account=acme.account, state=JobState.COMPLETED, gpus=2, **times, **fields)
        record_runs(hq, match_jobs(hq, [job], accounting=True), ())

    meter(1)
    meter(12, array_id=10, array_task=2)
    Attempt.objects.update(ended_at=timezone.now())
    done = load(world.staff, sacct(acme.account, 1, "10_2", 2, "20_1"))
    assert (done.imported, done.reasons) == (2, {"metered": 2})
    meter(2)
    meter(21, array_id=20, array_task=1)
    assert in_ledger() == 4 * 1200

    with pytest.raises(Refused, match=r"job 1 is here already .* 1 hours .* --zone"):
        load(world.staff, sacct(acme.account, 99, 1, hour=11))
    assert load(world.staff, sacct(acme.account, 1, 2, hour=11), zone="Europe/Oslo").imported == 0
    assert in_ledger() == 4 * 1200


def test_unknown_accounts_are_kept_until_assigned_and_then_remembered(world, unscoped):
    acme, other = world.customer("acme"), world.customer("other")
    bare = "JobID|Start|End\n1|2025-03-03T10:00:00|2025-03-03T10:10:00\n"
    assert load(world.staff, bare).imported == 1
    done = load(world.staff, sacct("physics", 1, 2, 2))
    assert (done.imported, done.skipped, done.unknown_accounts, in_ledger()) == (2, 1, {"physics"}, 0)
    assert load(world.staff, bare).imported == 0
    account = SlurmAccount.objects.get()
    assert (account.name, account.jobs, account.gpu_seconds) == ("physics", 2, 2400)

    assign_account(world.staff, account, acme.project)
    assert load(world.staff, sacct("physics", 2, 3)).imported == 1
    assert in_ledger() == 3600
    assert set(UsageRow.objects.values_list("tenant__slug", "project")) == {("acme", "main")}
    with pytest.raises(Conflict):
        assign_account(world.staff, account, other.project)

    shared = sacct("physics", "7|hq", "8|campus").replace("JobID|", "JobID|Cluster|")
    assert load(world.staff, shared).reasons == {"other_cluster": 1}
    with pytest.raises(Refused, match="ran on campus"):
        load(world.staff, shared.replace("|hq", "|campus"))


def test_the_command_and_the_admin_import_list_and_assign(committed, world, unscoped, client, tmp_path):
    acme = world.customer("acme")
    (file := tmp_path / "sacct.txt").write_text(sacct("physics", 1, "1.batch"))
    with running_portal() as port:

        def moorage(*words, actor=world.staff):
            env = {"MOORAGE_URL": f"http://localhost:{port}", "MOORAGE_TOKEN": world.token(actor)}
            return CliRunner().invoke(main, ["usage", *words], env=env).output

        importing = ("import-sacct", str(file), "--cluster", "hq")
        assert "Only staff" in moorage(*importing, actor=acme.owner)
        assert '"imported": 1,\n  "skipped": 1' in moorage(*importing, "--json")
        assert "1 already imported" in moorage(*importing)
        assert "physics  1     1200" in moorage("accounts")
        assert "acme" in moorage("assign", "physics", "--project", "main")
        assert moorage("accounts", "--json") == "[]\n"
        assert "pending" in moorage("check", "--cluster", "hq", "--month", "2025-03", "--no-wait")
    client.force_login(world.staff.user)
    for text, shown in ((sacct("physics", 2), "Imported 1 jobs"), ("a,b\n", "has no header")):
        form = {"cluster": "hq", "file": SimpleUploadedFile("a.txt", text.encode())}
        assert (
            shown
            in client.post(f"{list_url(SlurmAccount)}upload/", form, follow=True, HTTP_HOST="localhost").text
        )
    assert in_ledger() == 2400


def test_one_check_a_night_and_a_failure_is_reported(world, unscoped):
    hq, now = Cluster.objects.get(name="hq"), timezone.now()
    MeterMark.objects.create(cluster=hq, read_until=now - timedelta(hours=1), reread_until=now)
    tend_checks(now)
    tend_checks(now)
    run_checks(hq)  # it has no access file
    assert LedgerCheck.objects.get().state == "failed"
    assert Letter.objects.get().subject == "The ledger could not be checked against hq"
    assert "Its last check failed" in needing_attention(now)[0][1]
    (doubt,) = doubts_about_jobs(Period(START, now))[None]
    assert doubt.startswith("hq hasn't been metered since")
    tend_checks(now + timedelta(days=1))
    assert "hasn't run the check" in LedgerCheck.objects.latest("pk").error
    ask_for_checks(world.staff, "hq", "2025-03")
    run_checks(hq)
    assert "--cluster hq --month 2025-03" in Letter.objects.latest("pk").body


def test_the_check_agrees_with_real_slurm_and_finds_a_planted_difference(lab):
    acme = lab.customer()
    short, endless = acme.submit(command="sleep 1", gpus=2), acme.submit(gpus=1)
    lab.reach(short, "succeeded")
    lab.until(UsageRow.objects.filter(workload=endless.pk).exists, "a running job's first part")
    so_far = Period(START, MeterMark.objects.get().read_until)

    def check(month=""):
        (asked,) = ask_for_checks(lab.staff, "lab", month)
        run_checks(lab.cluster)
        asked.refresh_from_db()
        return asked.state, asked.jobs, asked.error

    assert "hasn't been checked against lab" in doubts_about_jobs(so_far)[None][0]
    assert check() == ("agreed", 1, "")
    assert doubts_about_jobs(so_far) == {}
    columns = "--format=JobID,JobIDRaw,Account,State,Start,End,Elapsed,AllocTRES%80"
    printed = lab.run("sacct", "-a", "-A", acme.account, columns.replace("Account", "Account%40"))
    assert load(lab.staff, printed, "lab").reasons["metered"] == 1

    row = UsageRow.objects.filter(workload=short.pk, meter="gpu_seconds").first()
    source = row.source

    def plant(name, quantity, source):
        row.pk, row.key, row.quantity, row.source = None, name, quantity, source
        row.save()

    plant("too much", 7, source)
    plant("no such job", 5, f"slurm:lab:999999:{source.rpartition(':')[2]}")
    assert check() == check(f"{timezone.now():%Y-%m}") == ("differs", 2, "")
    assert sorted(found.in_ledger - found.in_slurm for found in LedgerDifference.objects.all()) == [5, 7]
    assert Letter.objects.filter(subject__contains="differs").count() == 1
    assert doubts_about_jobs(so_far)[acme.tenant.pk][0].startswith("2 jobs on lab have")

    plant("mended", -7, source)
    accept_difference(lab.staff, LedgerDifference.objects.get(slurm_job_id=999999), "Credited")
    assert check() == ("agreed", 2, "")
    assert doubts_about_jobs(so_far) == {}
