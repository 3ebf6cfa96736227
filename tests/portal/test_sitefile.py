from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from federation.models import Cluster
from portal.sitefile.applying import apply_site
from scheduling.reading.terms import committed_gpus, tier_times
from tenants.errors import Forbidden, Refused
from tenants.models import AuditEntry, ChangeRequest, Contract, Membership, Price, Tenant, User

EXAMPLE = Path(__file__).parents[3] / "shared/site.example.yaml"
SITE = """\
tenants:
  - slug: acme
    name: Acme Zürich
    brand: {color: "#0B6E4F"}
    members: {Boss@Acme.example: Owner}
    contracts:
      - reference: 007
        starts: 2030-01-01
        ends: 2031-01-01T12:00:00+02:00
        currency: EUR
        reserved: {H100: {campus: 4}, a100: 8}
        burst: 32
        prices:
          default: {guaranteed: 1.10, flexible: "2.60"}
    projects:
      - slug: no
        members:
          lead@acme.example: admin
people:
  - {email: lead@acme.example, unix_name: lead}
tiers:
  flexible: {grace_seconds: 5}
clusters:
  - {name: far, description: Far away, policy_approval: manual}
"""


@pytest.fixture
def apply(world, unscoped):
    return lambda text, **options: apply_site(
        world.staff, text.encode() if isinstance(text, str) else text, **options
    )


def everything():
    return [model.objects.count() for model in (Tenant, User, Contract, Cluster, AuditEntry, ChangeRequest)]


def test_a_file_is_applied_as_written_and_a_second_time_changes_nothing(apply):
    assert "Sign contract 007 of acme" in apply(SITE).changes
    contract = Contract.objects.get()
    assert contract.ends == datetime(2031, 1, 1, 10, tzinfo=UTC)
    assert committed_gpus(contract.tenant, contract.starts) == {("campus", "h100"): 4, ("hq", "a100"): 8}
    assert Price.objects.get(tier="guaranteed").per_gpu_hour == Decimal("1.1")
    assert list(map(str, Membership.objects.all())) == [
        "boss@acme.example as owner of acme",
        "lead@acme.example as admin of acme/no",
    ]
    assert (tier_times()["flexible"].grace_seconds, User.objects.get(unix_name="lead").is_staff) == (5, False)

    before = everything()
    for form in (SITE, SITE.replace("\n", "\r\n"), SITE.encode("utf-8-sig"), SITE.encode("utf-16")):
        assert apply(form).changes == []
    assert everything() == before


def test_what_a_file_leaves_out_stays(apply):
    apply(SITE)
    assert apply("tenants: [{slug: acme, name: Acme AG}]").changes == ["Update tenant acme: name"]
    assert apply(SITE.replace("burst: 32", "burst: 4")).changes[-1] == "Update contract 007 of acme: burst"


def test_a_dry_run_lists_the_same_changes_and_keeps_none(apply):
    before = everything()
    planned = apply(SITE, dry_run=True).changes
    assert everything() == before
    assert planned == apply(SITE).changes


@pytest.mark.skipif(not EXAMPLE.exists(), reason="The example site file is not beside this checkout.")
def test_the_example_applies_whole(apply):
    applied = apply(EXAMPLE.read_bytes())
    assert "Sign contract ACME-1 of acme" in applied.changes
    assert applied.changes[-2:] == ["Create model smollm2", "Create model existing-engine"]
    assert "Set project acme/vision's token budget for a week to 1000000" in applied.changes
    assert applied.notes == []
    assert "Set project vision's quota on campus (acme) to 8" in applied.changes
    assert apply(EXAMPLE.read_bytes()).changes == []


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("slug: acme", "slug: Acme Inc", "Line 2: slug 'Acme Inc': Use lower-case"),
        ("    name:", "    nmae:", "Line 3: unknown key 'nmae'. Did you mean name?"),
        ('{color: "#0B6E4F"}', "\n      color: #0B6E4F", "Line 5: color has no value. If it starts with #"),
        ("#0B6E4F", "green", "Line 4: colour 'green'"),
        ("Owner", "admin", "Line 5: 'admin' is not a role in a tenant"),
        ("2030-01-01", "2030-02-30", "Line 8: starts is '2030-02-30'"),
        ("2030-01-01", "01/02/2030", "Line 8: starts is '01/02/2030', but must be a date"),
        ("2030-01-01", "2032-01-01", "Line 9: Contract 007 must end after it starts"),
        ("EUR", "euros", "Line 10: currency 'EUROS'"),
        ("        currency: EUR\n", "", "Line 7: this item of contracts lacks currency"),
        (
            "a100: 8",
            "a100: 9",
            "Line 11: Contract 007 would oversell the fleet: 9 a100 is 1 short from 2030-01-01",
        ),
        ("campus: 4", "moon: 4", "Line 7: There is no cluster 'moon'"),
        ("burst: 32", "burst: -1", "Line 12: burst is '-1', but must be a whole number"),
        ("burst: 32", "burst: 1\n        burst: 2", "Line 13: burst is already given on line 12"),
        ('"2.60"', '"2,60"', "Line 14: flexible is '2,60', but must be a price"),
        ("lead@acme.example: admin", "lead at acme: admin", "Line 18: email 'lead at acme'"),
        ("people:", "  - slug: acme\npeople:", "Line 19: acme is already given on line 2"),
        ("unix_name: lead", "unix_name: root", "Line 20: Unix name 'root'"),
        ("  flexible: {grace", "\tflexible: {grace", "Line 22: this is not valid YAML"),
        ("grace_seconds: 5", "max_minutes: 5", "Line 22: The flexible tier's default_minutes"),
        ("manual", "never", "Line 24: policy approval 'never'"),
        ("tenants:\n", "x: &x [*x]\ntenants:\n", "Line 1: aliases make the file too large, or loop"),
    ],
)
def test_a_mistake_names_its_line_and_nothing_is_applied(apply, right, wrong, message):
    before = everything()
    with pytest.raises(Refused) as refusal:
        apply(SITE.replace(right, wrong))
    assert str(refusal.value).startswith(message)
    assert everything() == before


def test_gpus_can_pass_from_one_contract_to_another_in_either_order(apply):
    def site(first, second):
        term = "reference: R, starts: 2030-01-01, ends: 2031-01-01, currency: EUR"
        return f"""tenants:
          - {{slug: a, contracts: [&terms {{{term}, reserved: {{a100: {first}}}}}]}}
          - {{slug: b, contracts: [{{<<: *terms, reserved: {{a100: {second}}}}}]}}"""

    apply(site(0, 8))
    assert apply(site(8, 0)).changes == [
        "Update contract R of b: reserved",
        "Update contract R of a: reserved",
    ]


def test_only_staff_apply(world, unscoped):
    with pytest.raises(Forbidden):
        apply_site(world.customer("acme").owner, SITE.encode())
