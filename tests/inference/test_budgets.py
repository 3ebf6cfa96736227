from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from inference.actions.budgets import override_budget, set_budget
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from inference.reading.budgets import windows_of
from tenants.errors import Forbidden, Refused
from tenants.models import AuditEntry
from tests.support.calls import book_call

WEDNESDAY = datetime(2031, 1, 1, 12, tzinfo=UTC)
THURSDAY, MONDAY = WEDNESDAY + timedelta(days=1), WEDNESDAY + timedelta(days=5)


@pytest.fixture
def acme(world, unscoped, monkeypatch):
    customer = world.customer("acme")
    key, _ = create_key(customer.member, customer.project)
    model = create_model(world.staff, "open", url="http://127.0.0.1:9/v1")
    monkeypatch.setattr(timezone, "now", lambda: WEDNESDAY)
    customer.spend = lambda units, at=WEDNESDAY: book_call(key, model, units, 0, at=at)
    customer.windows = lambda at=WEDNESDAY: windows_of([customer.project], at)[customer.project.pk]
    customer.caps = lambda per: [
        customer.windows(at)[per == "week"].cap for at in (WEDNESDAY, THURSDAY, MONDAY)
    ]
    return customer


def test_a_window_counts_only_its_own_calls(world, acme):
    set_budget(world.staff, acme.project, "day", 10)
    for units, days_ago in ((15, 0), (200, 2), (4000, 3)):
        acme.spend(units, WEDNESDAY - timedelta(days=days_ago))
    day, week = acme.windows()
    assert (day.spent, day.left, week.spent, week.left) == (15, 0, 215, None)
    assert (week.starts, week.ends) == (datetime(2030, 12, 30, tzinfo=UTC), datetime(2031, 1, 6, tzinfo=UTC))


def test_an_unused_or_uncapped_window_takes_a_budget_at_once(world, acme):
    for units in (100, 50):
        assert set_budget(world.staff, acme.project, "day", units)
    acme.spend(5)
    assert set_budget(world.staff, acme.project, "week", 700)
    assert (acme.caps("day"), acme.caps("week")) == ([50] * 3, [700] * 3)


def test_a_used_window_keeps_its_cap_and_the_next_gets_the_new_one(world, acme):
    for per in ("day", "week"):
        set_budget(world.staff, acme.project, per, 100)
    acme.spend(5)
    for units in (900, 0, None, 100):
        for per in ("day", "week"):
            assert set_budget(world.staff, acme.project, per, units)
            assert not set_budget(world.staff, acme.project, per, units)
        assert (acme.caps("day"), acme.caps("week")) == ([100, units, units], [100, 100, units])
        assert [window.next_budget for window in acme.windows()] == [units, units]


def test_an_override_names_who_and_why_and_ends_with_its_window(world, acme):
    set_budget(world.staff, acme.project, "day", 100)
    override_budget(world.staff, acme.project, "day", 300, "A first guess")
    override_budget(world.staff, acme.project, "day", 500, "A launch")
    override = acme.windows()[0].override
    assert (override.granted_by, override.reason) == ("staff@operator.example", "A launch")
    assert (acme.caps("day"), acme.caps("week")) == ([500, 100, 100], [None] * 3)
    entry = AuditEntry.objects.filter(action="budget.override").latest("id")
    assert entry.details == {"per": "day", "units": [300, 500], "reason": "A launch"}


def test_only_staff_change_a_budget_and_only_to_something_sensible(world, acme):
    with pytest.raises(Forbidden):
        set_budget(acme.owner, acme.project, "day", 1)
    with pytest.raises(Forbidden):
        override_budget(acme.owner, acme.project, "day", 1, "Ours")
    for field, *arguments in [
        ("per", "month", 1, "Why"),
        ("units", "day", -1, "Why"),
        ("units", "day", 10**13, "Why"),
        ("reason", "day", 1, " "),
        ("reason", "day", 1, "x" * 501),
    ]:
        with pytest.raises(Refused) as refusal:
            override_budget(world.staff, acme.project, *arguments)
        assert refusal.value.field == field
    assert acme.caps("day") == [None] * 3
