from collections import Counter
from decimal import Decimal

import pytest

from billing.actions.adjustments import add_adjustment
from billing.actions.allowances import set_prepayment
from billing.actions.invoices import draft_credit_note
from billing.models import Invoice
from tenants.actions.contracts import OtherRate
from tests.support.exports import consortium, csv_rows, exported, json_rows
from tests.support.focus import Validator
from tests.support.money import FEBRUARY, JANUARY, PRICES, at, invoice_for, issue, used

pytestmark = pytest.mark.usefixtures("unscoped")

INVOICED, OPEN = "from=2024-01-01&to=2024-03-01", "from=2024-03-01&to=2024-03-10T01:02:03.5Z"
BOTH = "from=2024-01-01&to=2024-03-10"


@pytest.fixture
def acme(world):
    """With globex, every kind of usage and correction: two months invoiced, and a third still open."""
    acme = consortium(world)
    items = ("cpu", "storage", "reservation", "endpoint")
    others = (*PRICES["other_prices"], *(OtherRate(item, "default", Decimal("0.07")) for item in items))
    globex = world.customer("globex", **PRICES | {"other_prices": others})
    for month in (1, 3):
        for fields in (
            {"tier": "guaranteed"},
            {"tier": "reclaimable", "gpu_model": "a100_3g.20gb"},
            {"reservation": "r-1"},
            {"dedicated": True},
            {"meter": "cpu_seconds", "gpu_model": "", "project": "=1+1"},
            {"meter": "storage_gb_hours", "gpu_model": "", "tier": ""},
            {"meter": "output_tokens", "gpu_model": "", "tier": "", "model": "chat"},
            *({"meter": f"{kind}_gpu_seconds"} for kind in ("booked", "waived", "refunded")),
        ):
            used(globex, at(month, 3), quantity=100_001, user="dee@globex.example", **fields)
    set_prepayment(world.staff, globex.tenant, "P-1", Decimal(20), starts=at(1, 1))
    add_adjustment(world.staff, acme.tenant, "Goodwill", Decimal(-5))
    january = invoice_for(world, acme, JANUARY)
    issue(world, draft_credit_note(world.staff, january, "An outage", Decimal(10)))
    used(acme, at(1, 9), quantity=1000, user="late@acme.example", institution="north")
    invoice_for(world, acme, FEBRUARY)
    for month in (JANUARY, FEBRUARY):
        invoice_for(world, globex, month)
    return acme


def test_focus_validator_accepts_the_export(world, acme, tmp_path):
    validator = Validator(tmp_path)
    assert validator.newest_version().startswith("1.2.")

    def failed(text):
        verdicts = validator.verdicts(text)
        assert Counter(verdicts.values())["PASS"] > 200
        return {rule for rule, verdict in verdicts.items() if verdict == "FAIL"}

    # No file can pass both of these. In the validator's model-1.2.0.1.json, InvoiceId-C-004-C is "CheckValue
    # InvoiceId null" and InvoiceId-C-005-C is "CheckNotValue InvoiceId null", each with an empty Condition.
    # They are the two sides of an OR, InvoiceId-C-003-C, which passes here, but the report still lists the
    # side that didn't hold. It takes the OR over the file and not the row, so invoiced and open months are
    # validated apart. Leaving the column out fails seven rules.
    invoiced = exported(world, world.staff, "format=focus&group_by=user,institution,cluster", INVOICED)
    assert failed(invoiced) == {"InvoiceId-C-004-C"}
    assert failed(exported(world, world.staff, "format=focus", OPEN)) == {"InvoiceId-C-005-C"}
    assert any(rule.startswith("BillingCurrency") for rule in failed(invoiced.replace(",EUR,", ",EURO,")))

    # It lets a column of fixed values pass if any one row has such a value, so every row is checked here.
    allowed = validator.allowed_values()
    for column in ("ChargeCategory", "ChargeFrequency", "ServiceCategory", "ServiceSubcategory"):
        assert {row[column] for row in csv_rows(invoiced)} <= allowed[column]


@pytest.mark.parametrize("group_by", ["tenant", "user", "institution,cluster"])
def test_billed_costs_sum_to_each_invoice_however_they_are_split(world, acme, group_by):
    rows, totals = json_rows(world, world.staff, f"format=focus-json&group_by={group_by}", BOTH), Counter()
    for row in rows:
        assert (row["InvoiceId"] is None) == row["BillingPeriodStart"].startswith("2024-03")
        totals[row["InvoiceId"]] += row["BilledCost"]
    del totals[None]
    assert totals == Counter(dict(Invoice.objects.values_list("number", "total")))
    assert {row["ChargeCategory"] for row in rows} == {"Usage", "Credit", "Adjustment", "Tax"}


def test_late_usage_is_a_correction_that_belongs_to_whoever_ran_it(world, acme):
    rows = json_rows(world, acme.billing, "format=focus-json&group_by=user&institution=north", INVOICED)
    (late,) = [row for row in rows if row["ChargeClass"] == "Correction"]
    assert (late["x_User"], late["BilledCost"]) == ("late@acme.example", Decimal("0.83"))
    assert (late["ChargePeriodStart"][:7], late["BillingPeriodStart"][:7]) == ("2024-01", "2024-02")
    assert sum(row["BilledCost"] for row in rows) == Decimal("10.50") + Decimal("0.83")


def test_part_of_an_invoiced_month_is_rated_and_names_no_invoice(world, acme):
    rows = json_rows(world, acme.billing, "format=focus-json", "from=2024-01-02&to=2024-01-03")
    assert [(row["x_Kind"], row["BilledCost"], row["InvoiceId"]) for row in rows] == [
        ("reserved", 48, None),
        ("fee", Decimal("3.225806"), None),
        ("flexible", 3, None),
    ]
