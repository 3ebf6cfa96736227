"""Each way in which the admin changes contracts, clusters, tiers, workloads, quotas, bookings and weights."""

import re
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.forms import TypedChoiceField
from django.utils import timezone

from federation.models import Cluster
from scheduling.actions.quotas import count_quotas, set_quota
from scheduling.actions.sharing import share_out
from scheduling.models import (
    ClusterPolicy,
    Commitment,
    Maintenance,
    PlacementPolicy,
    Quota,
    Reservation,
    TierPolicy,
    Workload,
)
from scheduling.reading.terms import tier_times, tuning
from tenants.actions.contracts import Rate, Reserve, terms_of
from tenants.actions.institutions import create_institution
from tenants.admin.cells import list_url, page_url
from tenants.models import AuditEntry, ChangeRequest, Contract, Membership, Tenant
from tenants.tiers import Tier
from tests.support.pages import visitor, words
from tests.support.rows import lose, run

pytestmark = pytest.mark.usefixtures("unscoped")

SIGN = "/admin/tenants/contract/add/"
FLEXIBLE = "/admin/scheduling/tierpolicy/flexible/change/"


@pytest.fixture
def staff(world):
    return visitor("localhost", world.staff.user)


def as_shown(client, url):
    """What a browser would send back if nothing were typed."""
    context = client.get(url).context
    forms = [context["adminform"].form]
    for inline in context["inline_admin_formsets"]:
        forms += [inline.formset.management_form, *inline.formset]
    return {field.html_name: shown(field) for form in forms for field in form if shown(field) is not None}


def shown(field):
    value, widget = field.value(), field.field.widget
    if isinstance(value, datetime):
        return widget.format_value(value)
    if value is None and isinstance(field.field, TypedChoiceField):
        return next(iter(widget.choices))[0]
    return value


def in_hours(hours):
    return f"{timezone.now() + timedelta(hours=hours):%Y-%m-%d %H:%M}"


def refusal(response):
    assert response.status_code == 200
    return " ".join(
        error for errors in response.context["adminform"].form.errors.values() for error in errors
    )


@pytest.fixture
def offer(world, staff):
    return as_shown(staff, SIGN) | {
        "tenant": world.customer("nova", contract=False).tenant.pk,
        "reference": "N-1",
        "starts": "2080-01-01",
        "ends": "2081-01-01 12:00",
        "currency": "EUR",
        "reserved-0-gpu_model": "h100",
        "reserved-0-gpus": "8",
        "prices-0-gpu_model": "default",
        "prices-0-tier": "flexible",
        "prices-0-per_gpu_hour": "2.5",
    }


def test_a_contract_is_signed_with_its_lines_and_pinned(staff, offer):
    assert staff.post(SIGN, offer).status_code == 302
    terms = terms_of(Contract.objects.get())
    assert (terms.starts, terms.ends) == (
        datetime(2080, 1, 1, tzinfo=UTC),
        datetime(2081, 1, 1, 12, tzinfo=UTC),
    )
    assert terms.reserved == (Reserve("h100", 8),)
    assert terms.prices == (Rate("default", "flexible", Decimal("2.5")),)
    assert Commitment.objects.values_list("cluster__name", "gpus").get() == ("hq", 8)


def test_an_oversold_contract_shows_its_shortfall_and_keeps_what_was_typed(staff, offer):
    before = AuditEntry.objects.count(), ChangeRequest.objects.count()
    response = staff.post(SIGN, offer | {"reserved-0-gpus": "30"})
    assert "6 short from 2080-01-01 to 2081-01-01 12:00 UTC" in response.text
    assert all(f'value="{typed}"' in response.text for typed in ("N-1", "30", "2.5", "2080-01-01"))
    assert not Contract.objects.exists()
    assert (AuditEntry.objects.count(), ChangeRequest.objects.count()) == before


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"ends": "2079-01-01"}, "must end after it starts"),
        ({"starts": "01/03/2080"}, "Write a date"),
        ({"starts": "0001-01-01T00:00+05:00"}, "Write a date"),
        ({"currency": "eur"}, "ISO 4217"),
        ({"burst": "9" * 20}, "less than or equal"),
        ({"reserved-0-cluster": "nowhere"}, "no cluster 'nowhere'"),
        ({"reserved-0-gpu_model": "H100"}, "lower case"),
        ({"prices-0-per_gpu_hour": "-1"}, "greater than or equal to 0"),
    ],
)
def test_a_mistake_in_a_contract_is_named(staff, offer, mistake, message):
    assert message in refusal(staff.post(SIGN, offer | mistake))
    assert not Contract.objects.exists()


def test_an_amendment_changes_adds_and_drops_lines(world, staff):
    contract = world.customer("aurora", reserved={"a100": 2, "h100": 4}).contract
    edits = {
        "reserved-0-DELETE": "on",
        "reserved-1-gpus": "6",
        "reserved-2-gpu_model": "l40s",
        "reserved-2-gpus": "1",
        "reserved-TOTAL_FORMS": "3",
        "burst": "2",
    }
    assert staff.post(page_url(contract), as_shown(staff, page_url(contract)) | edits).status_code == 302
    terms = terms_of(Contract.objects.get())
    assert (terms.burst, terms.reserved) == (2, (Reserve("h100", 6), Reserve("l40s", 1)))
    in_force = Commitment.objects.filter(ends__gt=timezone.now())
    assert dict(in_force.values_list("gpu_model", "gpus")) == {"h100": 6, "l40s": 1}


def test_an_oversold_amendment_changes_nothing(world, staff):
    contract = world.customer("aurora", reserved={"h100": 4}).contract
    before = terms_of(contract), list(Commitment.objects.values())
    fields = as_shown(staff, page_url(contract)) | {"reserved-0-gpus": "25", "burst": "1"}
    assert "1 short" in refusal(staff.post(page_url(contract), fields))
    assert (terms_of(Contract.objects.get()), list(Commitment.objects.values())) == before


def test_saving_an_untouched_contract_amends_nothing(world, staff):
    starts = datetime(2020, 1, 1, 0, 0, 1, 500, tzinfo=UTC)
    contract = world.customer("aurora", reserved={"h100": 4}, starts=starts).contract
    assert staff.post(page_url(contract), as_shown(staff, page_url(contract))).status_code == 302
    assert not AuditEntry.objects.filter(action="contract.amend").exists()


def test_a_page_from_before_an_amendment_does_not_undo_it(world, staff):
    url = page_url(world.customer("aurora", reserved={"h100": 4}).contract)
    old = as_shown(staff, url)
    staff.post(url, old | {"reserved-0-gpus": "6"})
    assert "amended after this page was opened" in staff.post(url, old | {"burst": "1"}).text
    assert terms_of(Contract.objects.get()).reserved == (Reserve("h100", 6),)


def test_offboarding_needs_a_reason_and_is_for_good(world, staff):
    tenant = world.customer("aurora", reserved={"h100": 4}).tenant
    url = f"{list_url(Tenant)}{tenant.pk}/offboard/"
    assert "be undone" in staff.post(url).text
    assert Tenant.objects.get().state == "active"
    staff.post(url, {"reason": "Left"})
    assert Tenant.objects.get().state == "offboarded"
    assert not Membership.objects.exists()
    assert not Commitment.objects.filter(ends__gt=timezone.now()).exists()
    assert "has been offboarded" in refusal(staff.post(page_url(tenant), {"name": "New", "color": "#000000"}))


def test_a_cluster_joins_once_and_keeps_its_name(staff):
    add = f"{list_url(Cluster)}add/"
    fields = as_shown(staff, add) | {"name": "edge", "secret": "edge.json"}
    assert "without a folder" in refusal(staff.post(add, fields | {"secret": "keys/edge"}))
    staff.post(add, fields)
    assert "already a cluster" in refusal(staff.post(add, fields))
    cluster = Cluster.objects.get(name="edge")
    staff.post(page_url(cluster), fields | {"name": "other", "policy_approval": "manual"})
    cluster.refresh_from_db()
    assert (cluster.name, cluster.policy_approval) == ("edge", "manual")
    assert list(AuditEntry.objects.values_list("action", flat=True)) == ["cluster.update", "cluster.join"]


def test_a_clusters_page_says_what_is_wrong_with_it(staff):
    Cluster.objects.update(missing_settings=["PreemptType=preempt/qos"], last_error="No answer in 60 s")
    hq = Cluster.objects.get(name="hq")
    agreed = datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)
    ClusterPolicy.objects.create(cluster=hq, agreed_at=agreed, waiting={"a@example.org": "No Unix name"})
    page = staff.get(page_url(hq)).text
    for text in ("PreemptType=preempt/qos", "No answer in 60 s", "2030-01-02 03:04:05", "No Unix name"):
        assert text in page


def test_writing_policy_now_files_one_request_for_that_cluster(staff):
    staff.post(
        f"{list_url(Cluster)}{Cluster.objects.get(name='hq').pk}/write_policy/", {"reason": "Checking"}
    )
    filed = ChangeRequest.objects.values_list("kind", "cluster", "requester", "reason", "state").get()
    assert filed == ("policy", "hq", "staff@operator.example", "Checking", "approved")


def test_all_three_tiers_are_listed_and_one_is_edited_before_it_has_a_row(staff):
    listed = staff.get(list_url(TierPolicy)).text
    assert all(f"/{tier}/change/" in listed for tier in Tier)
    for grace in (45, 90):
        assert staff.post(FLEXIBLE, as_shown(staff, FLEXIBLE) | {"grace_seconds": grace}).status_code == 302
        assert tier_times()[Tier.FLEXIBLE].grace_seconds == grace
    assert TierPolicy.objects.get().min_run_seconds == 600
    assert "1 min 30 s" in staff.get(list_url(TierPolicy)).text
    assert ChangeRequest.objects.count() == 4


def test_a_default_run_time_over_the_longest_is_refused(staff):
    assert "can't be more" in refusal(staff.post(FLEXIBLE, as_shown(staff, FLEXIBLE) | {"max_minutes": 1}))
    assert not TierPolicy.objects.exists()


def test_a_workload_shows_its_attempts_and_no_variables_value(world, staff):
    script = "#!/bin/bash\n#SBATCH --gpus=1 --export=OTHER=hidden-2\nexport THIRD=hidden-3\n"
    workload = world.customer("aurora").submit(script=script, cluster="hq", environment={"KEY": "hidden-1"})
    workload.attempts.update(slurm_job_id=424242)
    page = staff.get(page_url(workload)).text
    assert "KEY" in page
    assert "424242" in page
    assert "hidden-" not in page + staff.get(list_url(Workload)).text
    assert staff.get(list_url(Workload, submission__icontains="hidden")).status_code == 400


def test_a_waiting_workload_is_cancelled_and_a_finished_one_is_not(world, staff):
    aurora = world.customer("aurora")
    waiting, done = aurora.submit(), aurora.submit()
    Workload.objects.filter(pk=done.pk).update(state="succeeded", ended_at=timezone.now())
    staff.post(f"{list_url(Workload)}{waiting.pk}/cancel/")
    waiting.refresh_from_db()
    assert (waiting.state, waiting.cancelled_by) == ("cancelled", "staff@operator.example")
    assert "has already succeeded" in staff.post(f"{list_url(Workload)}{done.pk}/cancel/").text


def test_a_workload_shows_how_it_is_placed_and_each_attempts_verdicts(world, staff):
    workload = world.customer("aurora").submit(gpu_model="l40s", kind="sweep", deadline="now+2hours")
    Workload.objects.update(estimated_start=datetime(2080, 1, 2, tzinfo=UTC))
    page = words(staff.get(page_url(workload)))
    for text in (
        "Kind Sweep",
        "Estimated start 2080-01-02",
        "(at risk)",
        "Failover Anywhere",
        "State volume",
    ):
        assert text in page
    assert re.search(r"Why attempt 1 went to campus .* campus l40s Chosen .* hq - Ruled out", page)


def test_a_contract_counts_a_stand_in_once(world, staff):
    aurora = world.customer("aurora", reserved={"h100": 12})
    aurora.submit(gpus=8, tier="guaranteed")
    lose("hq")
    page = words(staff.get(page_url(aurora.contract)))
    assert "Reserved now 8 h100 on campus, 4 h100 on hq" in page
    assert "campus, standing in for hq h100 8" in page


def test_a_quota_is_added_changed_and_removed(world, staff):
    aurora, add = world.customer("aurora"), f"{list_url(Quota)}add/"
    fields = {"tenant": aurora.tenant.pk, "project": aurora.project.pk, "gpu_model": "h100", "amount": "4"}
    fields |= {"cluster": Cluster.objects.get(name="hq").pk}
    assert staff.post(add, fields).status_code == 302
    quota = Quota.objects.get()
    assert (quota.title, quota.amount) == ("project main's h100 quota on hq", 4)
    assert "already such a quota" in refusal(staff.post(add, fields | {"amount": "9"}))
    assert "whole number" in refusal(staff.post(page_url(quota), {"amount": "1.5"}))
    staff.post(page_url(quota), {"amount": "6"})
    assert Quota.objects.get().amount == 6
    staff.post(add, {"tenant": aurora.tenant.pk, "per": "week", "amount": "10.5"})
    assert staff.post(f"{list_url(Quota)}{quota.pk}/remove/").url == list_url(Quota)
    assert Quota.objects.get().title == "the tenant's quota of GPU-hours a week"


def test_a_quota_has_one_holder_which_is_its_tenants(world, staff):
    aurora, nova, add = world.customer("aurora"), world.customer("nova"), f"{list_url(Quota)}add/"
    faculty = create_institution(world.staff, aurora.tenant, "faculty", "Faculty")
    fields = {"tenant": aurora.tenant.pk, "amount": "4"}
    assert "isn't one of" in refusal(staff.post(add, fields | {"project": nova.project.pk}))
    both = {"project": aurora.project.pk, "institution": faculty.pk}
    assert "not both" in refusal(staff.post(add, fields | both))
    assert not Quota.objects.exists()


def test_a_quota_is_overridden_for_a_while_and_shows_its_use_warnings_and_shares(world, staff):
    aurora = world.customer("aurora")
    quota, _ = set_quota(world.staff, aurora.project, 4, cluster="hq")
    run(aurora.submit(gpus=4, cluster="hq"))
    count_quotas(share_out())
    page, url = words(staff.get(page_url(quota))), f"{list_url(Quota)}{quota.pk}"
    assert all(text in page for text in ("Used 4 (100%)", "Being given up hq 4 0", "100% of 4"))
    assert "End override" not in page

    fields = {"amount": "8", "expires_at": in_hours(24), "reason": "A paper is due"}
    assert "within a year" in staff.post(f"{url}/override/", fields | {"expires_at": "2020-01-01"}).text
    staff.post(f"{url}/override/", fields)
    page = words(staff.get(page_url(quota)))
    assert all(
        text in page for text in ("8, in place of 4", "Used 4 (50%)", "A paper is due", "End override")
    )
    staff.post(f"{url}/stop_override/")
    assert "Amount in force 4 Used" in words(staff.get(page_url(quota)))


def test_a_reservation_is_booked_for_a_project_and_cancelled(world, staff):
    add = f"{list_url(Reservation)}add/"
    fields = {"project": world.customer("aurora").project.pk, "gpu_model": "h100", "ends": in_hours(3)}
    assert "aren't free" in refusal(staff.post(add, fields | {"gpus": "17"}))
    assert staff.post(add, fields | {"gpus": "9", "starts": in_hours(1)}).status_code == 302
    row = Reservation.objects.get()
    assert "16 h100 on hq" in staff.get(list_url(Reservation, state="pending")).text
    assert "is cancelled" in staff.post(f"{list_url(Reservation)}{row.pk}/cancel/", follow=True).text
    assert Reservation.objects.get().state == "cancelled"
    listed = {state: staff.get(list_url(Reservation, state=state)).text for state in ("unfinished", "over")}
    assert [state for state, page in listed.items() if row.pk in page] == ["over"]


def test_maintenance_that_cuts_into_commitments_has_to_be_forced(world, staff):
    world.customer("aurora", reserved={"h100": 12})
    add = f"{list_url(Maintenance)}add/"
    fields = {"cluster": Cluster.objects.get(name="hq").pk, "ends": in_hours(2), "reason": "Firmware"}
    assert "has no node hq-h100-3" in refusal(staff.post(add, fields | {"nodes": "hq-h100-[1-3]"}))
    fields |= {"nodes": "hq-h100-[1-2]"}
    assert "12 h100 short" in refusal(staff.post(add, fields))
    staff.post(add, fields | {"force": "on"})
    row = Maintenance.objects.get()
    assert row.nodes == ["hq-h100-1", "hq-h100-2"]
    staff.post(f"{list_url(Maintenance)}{row.pk}/cancel/")
    assert Maintenance.objects.get().state == "cancelled"


def test_the_weights_in_force_are_shown_and_only_those_edited_are_stored(staff):
    url = list_url(PlacementPolicy)
    fields = as_shown(staff, url)
    assert fields == asdict(tuning())
    assert "For the card that costs the tenant less. The default is 2." in staff.get(url).text
    assert "greater than or equal to 0" in refusal(staff.post(url, fields | {"price": "-1"}))
    assert "required" in refusal(staff.post(url, fields | {"price": ""}))
    assert staff.post(url, fields | {"price": "0", "ageing": "2.5"}).url == url
    assert as_shown(staff, url) == fields | {"price": 0, "ageing": 2.5} == asdict(tuning())
    assert PlacementPolicy.objects.get().queue_depth is None
