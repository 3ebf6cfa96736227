from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from billing.rating.charges import Kind, Metered, Use
from billing.rating.credits import Breach
from billing.rating.drawing import Pot, draw, netted
from billing.rating.lines import items_of, unbilled
from billing.rating.money import in_currency
from billing.rating.periods import Period, period_of
from billing.rating.rate import rate
from billing.rating.terms import Agreement, Gpu, Priced, Quote, Version
from tests.support.money import at

ALWAYS = Period(datetime(2020, 1, 1, tzinfo=UTC), datetime(2090, 1, 1, tzinfo=UTC))
LEAP = date(2024, 2, 1)
FEBRUARY = period_of(LEAP, UTC)
LIST = {
    "guaranteed h100": "2",
    "flexible h100": "3",
    "flexible a100": "1.4",
    "flexible default": "1",
    "reclaimable default": "0.5",
    "cpu default": "0.04",
    "storage default": "0.02",
    "input_tokens default": "0.1",
    "output_tokens big": "4",
}
GPUS = {
    "a100_3g.20gb": Gpu(("a100_3g.20gb",), ("a100",), Fraction(3, 7)),
    "nvidia_h100": Gpu(("nvidia_h100", "h100-sxm", "h100")),
}
ZONES = [
    ZoneInfo(name)
    for name in ("UTC", "Europe/Berlin", "America/Santiago", "Asia/Kathmandu", "Australia/Lord_Howe")
]
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def version(since=ALWAYS.start, term=ALWAYS, reserved=None, prices=LIST, dated=(), currency="EUR"):
    quotes = {Priced(*name.split(" ", 1)): [Quote(Fraction(price))] for name, price in prices.items()}
    for name, price, effective in dated:
        quotes.setdefault(Priced(*name.split(" ", 1)), []).append(Quote(Fraction(price), effective))
    return Version(since, term, currency, reserved or {}, quotes)


def contract(*versions, number=1):
    versions = versions or (version(),)
    return Agreement(number, f"C-{number}", versions[-1].term.end, versions)


def hours(count, start=at(2, 10), meter="gpu_seconds", **use):  # noqa: B008
    use = {"project": "main", "tier": "flexible", "gpu_model": "h100"} | use
    return Metered(Use(meter, **use), Period(start, start + timedelta(hours=count)), Fraction(3600 * count))


def total(agreements, usage=(), period=FEBRUARY, zone=UTC):
    return sum(charge.amount for charge in rate(period, agreements, usage, GPUS, zone))


def tokens(meter, count, **use):
    return Metered(Use(meter, "main", **use), Period(at(2, 3), at(2, 3)), Fraction(count))


@pytest.mark.parametrize(
    ("row", "kind", "cost"),
    [
        (hours(10), Kind.FLEXIBLE, "30"),
        (hours(10, tier=""), Kind.FLEXIBLE, "30"),
        (hours(10, gpu_model="l40s"), Kind.FLEXIBLE, "10"),
        (hours(10, gpu_model="nvidia_h100"), Kind.FLEXIBLE, "30"),
        (hours(10, gpu_model="a100_3g.20gb"), Kind.FLEXIBLE, "6"),
        (hours(10, tier="reclaimable"), Kind.RECLAIMABLE, "5"),
        (hours(10, tier="guaranteed"), Kind.GUARANTEED, "0"),
        (hours(10, booked=True), Kind.BOOKED, "0"),
        (hours(10, meter="booked_gpu_seconds", tier="", booked=True), Kind.RESERVATION, "30"),
        (hours(10, dedicated=True), Kind.ENDPOINT, "30"),
        (hours(10, dedicated=True, tier="guaranteed"), Kind.GUARANTEED, "0"),
        (hours(10, meter="cpu_seconds", gpu_model=""), Kind.CPU, "0.4"),
        (hours(10, meter="waived_gpu_seconds"), Kind.WAIVED, "0"),
        (hours(10, meter="refunded_gpu_seconds"), Kind.REFUND, "-30"),
        (hours(10, meter="refunded_gpu_seconds", tier="guaranteed"), Kind.REFUND, "0"),
        (tokens("input_tokens", 5_000_000, model="big"), Kind.INPUT_TOKENS, "0.5"),
        (tokens("output_tokens", 500_000, model="big"), Kind.OUTPUT_TOKENS, "2"),
        (tokens("output_tokens", 500_000, model="big", dedicated=True), Kind.OUTPUT_TOKENS, "0"),
        (
            Metered(Use("storage_gb_hours", model="home"), FEBRUARY, Fraction(500 * 29 * 24)),
            Kind.STORAGE,
            "10",
        ),
    ],
)
def test_each_kind_of_use_has_its_price(row, kind, cost):
    (charge,) = rate(FEBRUARY, [contract()], [row], GPUS, UTC)
    assert (charge.kind, charge.amount, charge.unpriced) == (kind, Fraction(cost), False)


def test_a_price_of_its_own_comes_before_a_fraction_or_a_tier():
    own = LIST | {"flexible a100_3g.20gb": "1", "endpoint default": "5", "reservation h100": "2.5"}
    rows = [
        hours(1, gpu_model="a100_3g.20gb"),
        hours(1, dedicated=True),
        hours(1, meter="booked_gpu_seconds"),
    ]
    assert [total([contract(version(prices=own))], [row]) for row in rows] == [1, 5, Fraction("2.5")]


def test_use_without_a_price_is_listed_and_marked():
    (charge,) = rate(FEBRUARY, [contract()], [tokens("output_tokens", 9, model="other")], GPUS, UTC)
    assert (charge.unpriced, charge.amount, charge.metered) == (True, 0, 9)


@pytest.mark.parametrize(
    ("month", "zone", "length"),
    [
        (LEAP, "UTC", 696),
        (date(2023, 2, 1), "UTC", 672),
        (date(2024, 3, 1), "Europe/Berlin", 743),
        (date(2024, 10, 1), "Europe/Berlin", 745),
    ],
)
def test_reserved_gpus_cost_the_hours_that_the_month_has_and_a_fee_is_the_same(month, zone, length):
    terms = contract(version(reserved={"h100": 8}, prices=LIST | {"fee Support": "500"}))
    assert (
        total([terms], period=period_of(month, ZoneInfo(zone)), zone=ZoneInfo(zone)) == 8 * length * 2 + 500
    )


def test_a_contract_that_starts_changes_and_ends_in_the_month_is_prorated():
    prices = LIST | {"fee Support": "290"}
    signed = version(at(1, 1), Period(at(2, 5), ALWAYS.end), {"h100": 8}, prices)
    grown = version(at(2, 15), Period(at(2, 5), at(2, 25)), {"h100": 16}, prices)
    charges = rate(
        FEBRUARY, [contract(signed, grown)], [hours(2, at(2, 1)), hours(2, at(2, 24, 23))], GPUS, UTC
    )
    assert sorted((c.description, c.period.start.day, c.amount) for c in charges) == [
        ("16 reserved GPUs: h100", 15, 16 * 240 * 2),
        ("8 reserved GPUs: h100", 5, 8 * 240 * 2),
        (
            "Burst use: h100",
            5,
            6,
        ),  # it ran past the contract's end, and nothing is owed from before its start
        ("Monthly fee: Support", 5, 200),
    ]


def test_an_amendment_holds_from_when_it_was_made_and_a_dated_price_from_its_date():
    job = [hours(48, at(2, 9))]
    amended = version(at(2, 10), prices=LIST | {"flexible h100": "5"})
    assert total([contract(version(), amended)], job) == 24 * 3 + 24 * 5
    backdated = version(
        at(6, 1), dated=[("flexible h100", "1", at(2, 9, 12)), ("flexible h100", "2", at(2, 10))]
    )
    assert total([contract(version(), backdated)], job) == 12 * 3 + 12 * 1 + 24 * 2
    assert total([contract(version(), backdated, version(at(7, 1)))], job) == 12 * 3 + 12 * 1 + 24 * 2


def test_overlapping_contracts_each_bill_their_gpus_and_the_newer_prices_use_once():
    newer = version(
        term=Period(at(2, 1), ALWAYS.end),
        reserved={"h100": 1},
        prices={"guaranteed h100": "1", "flexible h100": "7"},
        currency="USD",
    )
    both = [contract(version(reserved={"h100": 1})), contract(newer, number=2)]
    sums = Counter()
    for charge in rate(FEBRUARY, both, [hours(1), hours(2, tier="reclaimable")], GPUS, UTC):
        sums[charge.currency] += charge.amount
    assert sums == {"EUR": 696 * 2 + 1, "USD": 696 + 7}


@pytest.mark.parametrize(
    ("currency", "rounded"),
    [("EUR", "1234.57"), ("JPY", "1235"), ("KWD", "1234.568"), ("HUF", "1234.57"), ("CLF", "1234.5675")],
)
def test_each_currency_rounds_to_its_own_minor_unit(currency, rounded):
    assert [str(in_currency(sign * Fraction("1234.5675"), currency)) for sign in (1, -1)] == [
        rounded,
        f"-{rounded}",
    ]


# From January to April 2024, which has a leap day and every one of these zones' changes of clock.
seconds = st.integers(0, 120 * 86400).map(lambda n: at(1, 1) + timedelta(seconds=n))
edges = st.sampled_from(
    [at(2, 1), at(2, 29), at(3, 1), at(2, 29, 23), at(3, 31, 1), at(4, 1), at(4, 7, 3), at(4, 6, 15)]
)
moments = st.builds(datetime.astimezone, seconds | edges, st.sampled_from(ZONES))
periods = st.builds(lambda a, b: Period(*sorted([a, b], key=datetime.timestamp)), moments, moments)
uses = st.builds(
    Use,
    meter=st.sampled_from(
        ["gpu_seconds", "refunded_gpu_seconds", "cpu_seconds", "storage_gb_hours", "input_tokens"]
    ),
    tier=st.sampled_from(["flexible", "reclaimable", "guaranteed"]),
    gpu_model=st.sampled_from(["h100", "a100_3g.20gb"]),
)
ledgers = st.lists(st.builds(Metered, uses, periods, st.integers(-1000, 10**7).map(Fraction)), max_size=6)
versions = st.builds(
    version,
    since=moments,
    term=periods | st.just(ALWAYS),
    reserved=st.fixed_dictionaries({"h100": st.integers(1, 64)}),
    prices=st.sampled_from([LIST, LIST | {"fee Support": "999.99", "flexible h100": "2.718281"}]),
    dated=st.lists(
        st.tuples(st.just("flexible h100"), st.sampled_from(["0.333333", "9"]), moments), max_size=2
    ),
)
contracts = st.lists(versions, min_size=1, max_size=3).map(
    lambda some: contract(*sorted(some, key=lambda v: v.since.timestamp()))
)
SPRING = Period(at(1, 1), at(5, 1))


@seeded
@given(contracts, ledgers, st.lists(moments, max_size=4), st.sampled_from(ZONES))
def test_splitting_a_period_anywhere_leaves_the_total_the_same(terms, ledger, cuts, zone):
    parts = SPRING.cut_at(cuts)
    assert sum(total([terms], ledger, part, zone) for part in parts) == total([terms], ledger, SPRING, zone)


@seeded
@given(contracts, ledgers, moments, st.randoms(use_true_random=False))
def test_usage_in_other_slices_or_another_order_costs_the_same(terms, ledger, cut, shuffler):
    sliced = [
        Metered(use, part, quantity * part.seconds / period.seconds if period.seconds else quantity)
        for use, period, quantity in ledger
        for part in period.cut_at([cut])
    ]
    shuffler.shuffle(sliced)
    assert total([terms], sliced, SPRING) == total([terms], ledger, SPRING)


@seeded
@given(st.lists(st.tuples(contracts, ledgers), min_size=2, max_size=4))
def test_corrections_bring_what_was_billed_to_what_is_owed_however_things_change(history):
    billed = []
    for through, (terms, ledger) in enumerate(history):
        owed = items_of(LEAP, FEBRUARY, rate(FEBRUARY, [terms], ledger, GPUS, UTC), [], {1: "C-1"}, through)
        billed += unbilled(owed, billed)
        assert sum(item.amount for item in billed) == sum(item.amount for item in owed)
        assert unbilled(owed, billed) == []


def test_a_breach_gives_back_its_part_and_all_of_them_no_more_than_was_charged():
    charges = rate(FEBRUARY, [contract(version(reserved={"h100": 1}))], [hours(1)], GPUS, UTC)
    breaches = [
        Breach(
            level=n,
            contract=1,
            description="Missed",
            percent=Decimal(percent),
            kinds=frozenset({Kind.RESERVED}),
        )
        for n, percent in enumerate((10, 100))
    ]
    items = items_of(LEAP, FEBRUARY, charges, breaches, {1: "C-1"}, 0)
    assert [str(item.amount) for item in items] == ["1392.00", "3.00", "-139.20", "-1255.80"]


def test_credit_that_expires_first_is_drawn_first_and_a_refund_goes_back():
    pots = [
        Pot(1, ALWAYS, Decimal(100), Decimal(30)),
        Pot(2, Period(at(1, 1), at(2, 15)), Decimal(40)),
        Pot(3, Period(at(1, 1), at(2, 1)), Decimal(500)),
    ]
    assert [draw(pots, FEBRUARY, Decimal(owed)) for owed in (50, 500, -45)] == [
        {2: 40, 1: 10},
        {2: 40, 1: 70},
        {1: -30},
    ]


@pytest.mark.parametrize(
    ("costs", "left"), [((-4, 10), [6]), ((10, -4), [6]), ((4, -10), [-6]), ((3, 5), [3, 5]), ((2, -2), [0])]
)
def test_a_correction_is_set_against_the_other_months_before_credit_is_drawn(costs, left):
    assert [cost for _, cost in netted([(FEBRUARY, Decimal(cost)) for cost in costs])] == left
