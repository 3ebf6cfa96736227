"""Quotas where tenants see them, and what a failover does to the contract and the usage."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from federation.actions.volumes import create_volume, set_volume_grants
from federation.catalogue import CARDS
from federation.models import Cluster
from scheduling.actions.quotas import count_quotas, override_quota, set_quota
from scheduling.actions.sharing import share_out
from scheduling.actions.standing_in import move_commitments
from scheduling.models import Period, Quota
from tenants.actions.institutions import affiliate, create_institution
from tenants.actions.projects import create_project
from tenants.models import Project
from tests.support.pages import body, record_usage, signed_in, start, words

pytestmark = pytest.mark.usefixtures("unscoped")
WITH_BANNER = ("/", "/dashboard/commitment/", "/projects/main/")


@pytest.fixture
def acme(world):
    return world.customer("acme", reserved={"h100": 8})


def counted(quota, used, at=None):
    Quota.objects.filter(pk=quota.pk).update(used=Decimal(used), counted_at=at or timezone.now())


def test_a_quota_shows_its_use_and_each_clusters_share(acme, world):
    client = signed_in(acme.viewer)
    assert "No quotas" in words(client.get("/quotas/"))
    set_quota(world.staff, acme.project, 5)
    count_quotas(share_out())
    page = words(client.get("/quotas/"))
    assert "GPUs at once Project Main 0 of 5 GPUs in use 5 left." in page
    assert "Share on campus 2 GPUs Share on hq 3 GPUs" in page
    start(acme.submit(gpus=2), "hq-h100-1", [0, 1])
    count_quotas(share_out())
    assert "2 of 5 GPUs in use" in words(client.get("/quotas/", headers={"HX-Request": "true"}))


@pytest.mark.parametrize(
    ("used", "badge", "banner"),
    [
        ("79.99", "", ""),
        ("80", "At 80%", "at 80%"),
        ("99.99", "At 99%", "at 99%"),
        ("130", "Used up", "used up"),
    ],
)
def test_people_are_warned_from_80_percent(acme, world, used, badge, banner):
    counted(set_quota(world.staff, acme.project, 100, per="month")[0], used)
    client, shown = signed_in(acme.member), used[:4]
    page = words(client.get("/quotas/"))
    assert " ".join(f"Project Main {badge} {shown} of 100 GPU-hours used".split()) in page
    assert f"Period ends 1 {Period.MONTH.around(timezone.now())[1]:%b}" in page
    for url in WITH_BANNER:
        page = words(client.get(url))
        assert (
            (f"GPU-hours a month is {banner}: {shown} of 100" in page)
            == ("See quotas" in page)
            == bool(banner)
        )


def test_last_periods_count_and_an_unused_quota_of_none_raise_no_warning(acme, world):
    counted(set_quota(world.staff, acme.tenant, 10, per="day")[0], 10, timezone.now() - timedelta(days=2))
    set_quota(world.staff, acme.tenant, 0, gpu_model="h100")
    client = signed_in(acme.member)
    assert "See quotas" not in words(client.get("/"))
    for text in (
        "0 of 10 GPU-hours used",
        "H100 GPUs at once All of Acme Inc 0 of 0 GPUs in use It allows none",
    ):
        assert text in words(client.get("/quotas/"))


def test_an_override_counts_until_it_expires_and_its_reason_stays_with_staff(acme, world):
    quota, client = set_quota(world.staff, acme.project, 4)[0], signed_in(acme.member)
    counted(quota, 4)
    expiry = timezone.now() + timedelta(days=1)
    override_quota(world.staff, quota, 16, expiry, "a private ticket")
    page = words(client.get("/quotas/"))
    assert "4 of 16 GPUs" in page
    assert f"{expiry:%H:%M} UTC, then 4" in page
    assert "private" not in page
    quota.overrides.update(expires_at=timezone.now())
    page = words(client.get("/quotas/"))
    assert "Full 4 of 4 GPUs" in page
    assert "Override" not in page


def test_people_see_only_the_quotas_that_concern_them(acme, world):
    institution = create_institution(world.staff, acme.tenant, "uni", "<b>Uni</b>")
    affiliate(world.staff, institution, acme.admin.user.email)
    private = create_project(world.staff, acme.tenant, "private", "Private")
    for holder, amount in ((institution, 71), (private, 72), (world.customer("other").tenant, 73)):
        counted(set_quota(world.staff, holder, amount)[0], amount)

    def seen(actor, url):
        page = words(signed_in(actor).get(url))
        return [amount for amount in (71, 72, 73) if f"{amount} of {amount}" in page]

    for url in ("/quotas/", *WITH_BANNER):
        assert seen(acme.member, url) == []
        assert seen(acme.admin, url) == [71]
    assert seen(acme.billing, "/quotas/") == [71, 72]
    assert seen(acme.owner, "/projects/main/") == [71]
    assert "Everyone at &lt;b&gt;Uni" in body(signed_in(acme.admin).get("/quotas/"))


def test_a_project_lists_its_regions_and_the_volumes_that_it_may_use(acme, world):
    client = signed_in(acme.viewer)
    assert "Regions Any Clusters hq, campus Volumes None" in words(client.get("/projects/main/"))
    Cluster.objects.filter(name="hq").update(region="eu")
    Project.objects.update(regions=["eu"])
    data = create_volume(world.staff, "data", kind="ceph", path="/data", source="nas:/x", clusters=["hq"])
    create_volume(world.staff, "hoard", kind="nfs", path="/hoard")
    set_volume_grants(world.staff, data, [acme.project])
    page = words(client.get("/projects/main/"))
    assert "Regions eu Clusters hq Volume data /data Ceph, on hq" in page
    assert not [text for text in ("hoard", "nas:", "campus") if text in page]


def test_a_stand_in_is_explained_and_never_counted_twice(acme):
    Cluster.objects.filter(name="hq").update(state="lost", given_up_at=timezone.now())
    acme.submit(gpus=8, tier="guaranteed")
    move_commitments()
    contract, dashboard = (words(signed_in(acme.owner).get(url)) for url in ("/contract/", "/"))
    assert "Reserved H100 8 GPUs on hq Burst" in contract
    assert "Guaranteed H100 0 of 8 GPUs" in dashboard
    for page in (contract, dashboard):
        assert "8 of your reserved H100 GPUs are on campus for now, standing in for hq until it is" in page


def test_waived_time_is_shown_apart_from_billed_time(acme):
    workload, client = acme.submit(), signed_in(acme.member)
    record_usage(acme.project, 3600, workload=workload.pk)
    record_usage(acme.project, 7200, workload=workload.pk, meter="waived_gpu_seconds")
    page = words(client.get("/usage/"))
    for text in ("GPU-hours 1.00 CPU-hours 0 Waived GPU-hours 2.00", "main 1.00", "Waived 7,200 GPU-seconds"):
        assert text in page
    assert "1.00 GPU-hours" in words(client.get("/"))
    assert "GPU-hours 1.00 Waived, not billed 7,200" in words(client.get(f"/workloads/{workload}/"))


def test_ten_times_the_quotas_and_volumes_take_no_more_queries(acme, world):
    def counts_with(numbers):
        for n in numbers:
            quota = set_quota(world.staff, acme.project, 2, cluster="hq", gpu_model=list(CARDS)[n])[0]
            override_quota(world.staff, quota, 1, timezone.now() + timedelta(days=1), "x")
            counted(quota, 1)
            create_volume(world.staff, f"v{n}", kind="nfs", path=f"/v{n}", clusters=["hq"], public=True)
        found = {}
        for url in ("/quotas/", "/workloads/new/", *WITH_BANNER):
            client.get(url)
            with CaptureQueriesContext(connection) as queries:
                assert client.get(url).status_code == 200
            found[url] = len(queries)
        return found

    client = signed_in(acme.member)
    assert counts_with([0]) == counts_with(range(1, 10))
    assert "See these and 7 more" in words(client.get("/"))
