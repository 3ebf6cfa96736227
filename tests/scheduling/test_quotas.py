from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from portal.sitefile.applying import apply_site
from scheduling import tasks
from scheduling.actions.mailing import mail_warnings
from scheduling.actions.quotas import set_quota
from scheduling.actions.sharing import share_out
from scheduling.models import Period, Quota, QuotaOverride, Share
from tenants.actions.institutions import affiliate, create_institution
from tenants.actions.members import set_role
from tenants.actions.projects import create_project
from tenants.errors import Refused
from tenants.models import AuditEntry, UsageRow
from tests.support.rows import end, fresh, run, where
from tests.support.world import add_cluster

URL = "/api/v1/quotas/"


@pytest.fixture
def acme(world, unscoped):
    acme = world.customer("acme", burst=64)
    acme.other = create_project(world.staff, acme.tenant, "other", "Other")
    for actor in (acme.member, acme.admin):
        set_role(world.staff, acme.other, actor.user.email, "member")
    return acme


def use(customer, hours, **columns):
    now = timezone.now()
    fields = {"project": "main", "meter": "gpu_seconds", "start": now, "end": now} | columns
    UsageRow.objects.create(key=str(now), tenant=customer.tenant, quantity=hours * 3600, **fields)
    Quota.objects.update(counted_at=None)
    tasks.sweep()


@pytest.mark.parametrize(
    ("period", "first", "last"),
    [
        ("day", (2027, 12, 29), (2027, 12, 30)),
        ("week", (2027, 12, 27), (2028, 1, 3)),
        ("month", (2027, 12, 1), (2028, 1, 1)),
        ("quarter", (2027, 10, 1), (2028, 1, 1)),
        ("year", (2027, 1, 1), (2028, 1, 1)),
    ],
)
def test_periods_follow_the_calendar(period, first, last):
    around = Period(period).around(datetime(2027, 12, 29, 23, 59, tzinfo=UTC))
    assert around == (datetime(*first, tzinfo=UTC), datetime(*last, tzinfo=UTC))


def test_a_global_and_a_local_quota_hold_together_on_every_tier(world, acme):
    set_quota(world.staff, acme.project, 12)
    set_quota(world.staff, acme.project, 2, cluster="campus")
    with pytest.raises(Refused, match="project main's quota is 12"):
        acme.submit(gpus=16)
    assert where(acme.submit(gpus=8, gpu_model="h100", tier="reclaimable")) == ("hq", "h100")
    on_campus = [acme.submit(gpus=2, gpu_model="l40s") for _ in range(2)]
    assert on_campus[1].reason == "Waiting for room under project main's quota on campus of 2 GPUs."
    assert acme.submit(gpus=3).reason == "Waiting for room under project main's quota of 12 GPUs."
    assert where(acme.submit(project=acme.other, gpus=8))
    assert where(acme.submit(gpus=0))


def test_a_tenants_quota_spans_its_projects_and_one_by_model_spans_sites_names_for_it(world, acme):
    add_cluster("far", {"nvidia_h100_80gb_hbm3": 1})
    set_quota(world.staff, acme.tenant, 8, gpu_model="h100")
    run(acme.submit(gpus=8, cluster="far"))
    assert where(acme.submit(project=acme.other, gpu_model="h100")) is None
    assert where(acme.submit(project=acme.other, gpus=8, gpu_memory=45)) == ("campus", "l40s")


def test_an_institutions_quota_follows_its_people_across_projects(world, acme):
    faculty = create_institution(acme.owner, acme.tenant, "physics", "Physics")
    affiliate(acme.owner, faculty, acme.member.user.email)
    set_quota(world.staff, faculty, 4)
    first = run(acme.submit(gpus=4))
    held, colleague = acme.submit(project=acme.other), acme.submit(by=acme.admin, project=acme.other)
    assert ("institution physics's quota" in held.reason, bool(where(colleague))) == (True, True)
    end(first)
    tasks.sweep()
    assert where(held)


def test_people_are_warned_once_at_80_and_at_100_percent_and_then_new_work_waits(world, acme, mailoutbox):
    set_quota(world.staff, acme.project, 10, per="month")
    running = run(acme.submit())
    use(acme, 50, project="other")
    use(acme, 50, meter="waived_gpu_seconds")
    use(acme, 50, start=timezone.now() - timedelta(days=70), end=timezone.now() - timedelta(days=69))
    for hours in (7, 1, 1, 1, 1):
        use(acme, hours)
        mail_warnings()
    assert [message.subject.split()[2] for message in mailoutbox] == ["80%", "100%"]
    assert mailoutbox[0].bcc == [f"{role}@acme.example" for role in ("admin", "member", "owner")]
    assert "8 of 10 GPU-hours" in mailoutbox[0].body

    held = acme.submit()
    assert ("is used up" in held.reason, fresh(running).state) == (True, "running")
    assert held.estimated_start == Period.MONTH.around(timezone.now())[1]
    Quota.objects.update(counted_at=timezone.now() - timedelta(days=32))
    assert where(acme.submit()), "A new period opens even if nothing has counted since"


def test_an_override_expires_and_both_ends_are_logged(world, acme):
    staff = world.api(world.staff)
    number = staff.post(URL, {"project": "acme/main", "gpus": 1}).json()["id"]
    run(acme.submit())
    held = acme.submit()
    override = {"amount": 2, "reason": "A paper is due", "expires_at": timezone.now() + timedelta(days=1)}
    assert world.api(acme.owner).post(f"{URL}{number}/override/", override).status_code == 403
    assert staff.post(f"{URL}{number}/override/", override | {"expires_at": "2020-01-01"}).status_code == 400
    assert staff.post(f"{URL}{number}/override/", override).json()["allowed"] == 2
    tasks.sweep()
    assert where(held)

    QuotaOverride.objects.update(expires_at=timezone.now())
    tasks.sweep()
    (shown,) = world.api(acme.viewer).get(URL).json()["results"]
    assert (shown["allowed"], shown["used"], shown["override"]) == (1, 1, None)
    logged = AuditEntry.objects.filter(action__startswith="quota.override").order_by("pk")
    assert [entry.details.get("reason") for entry in logged] == ["A paper is due", None]
    assert staff.delete(f"{URL}{number}/override/").status_code == 404
    assert staff.delete(f"{URL}{number}/").status_code == 204
    assert not Share.objects.filter(quota__isnull=False).exists()


def test_shares_sum_to_the_quota_and_to_the_ceiling(world, acme):
    quota, _ = set_quota(world.staff, acme.project, 10)
    share_out()
    rows = world.api(acme.billing).get("/api/v1/shares/").json()["results"]
    shares = {(row["quota"], row["cluster"]): row["gpus"] for row in rows}
    assert shares == {(quota.pk, "hq"): 6, (quota.pk, "campus"): 4, (None, "hq"): 38, (None, "campus"): 26}
    assert world.api(acme.member).get("/api/v1/shares/").json()["results"] == []


@pytest.mark.parametrize(
    ("quota", "message"),
    [
        ("{gpus: 1, gpu_hours: 1, per: day}", "Line 7: A quota has either"),
        ("{gpu_hours: 1}", "Line 7: A quota has either"),
        ("{gpu_hours: 1, per: moon}", "Line 7: There is no period 'moon'"),
        ("{gpus: 1.5}", "Line 7: gpus is '1.5'"),
        ("{gpus: 1, cluster: moon}", "Line 7: There is no cluster 'moon'"),
        ("{gpus: 1, gpu_model: h1000}", "Line 7: No cluster has h1000 GPUs"),
        ("{gpu: 1}", "Line 7: unknown key 'gpu'"),
        ("{gpus: 5}", "Line 7: .* is already given on line 6"),
    ],
)
def test_a_mistake_in_a_site_files_quota_gets_its_line(world, acme, quota, message):
    text = f"tenants:\n- slug: acme\n  projects:\n  - slug: main\n    quotas:\n    - gpus: 4\n    - {quota}\n"
    with pytest.raises(Refused, match=message):
        apply_site(world.staff, text.encode())
    assert not Quota.objects.exists()


def test_a_site_file_sets_every_holders_quotas_and_the_weights(world, acme):
    text = b"""
placement: {price: 7.5, patience_seconds: 30}
tenants:
  - slug: acme
    quotas: [{gpus: 8, gpu_model: H100}]
    institutions: [{slug: physics, quotas: [{gpu_hours: 1000.5, per: year, cluster: hq}]}]
"""
    assert len(apply_site(world.staff, text).changes) == 4
    assert apply_site(world.staff, text).changes == []
    assert [quota.title for quota in Quota.objects.order_by("per")] == [
        "the tenant's h100 quota",
        "institution physics's quota of GPU-hours a year on hq",
    ]
