"""Faults under load lose no job, no request's usage and no money. With -s, it prints each recovery's time."""

import pytest

from tests.support.drill.invariants import INVARIANTS, settled
from tests.support.drill.running import MEASURES, drill
from tests.support.drill.scenarios import SCENARIOS

FORMS = [
    pytest.param([scenario for scenario in SCENARIOS if scenario.short], id="short", marks=pytest.mark.alone),
    pytest.param(SCENARIOS, id="full", marks=pytest.mark.slow),
]


@pytest.mark.timeout(2400)
@pytest.mark.parametrize("scenarios", FORMS)
def test_nothing_is_lost(scenarios, committed, unscoped):
    with drill() as ours:
        ours.begin()
        print(f"\n| Fault | {' | '.join(MEASURES)} | Failed requests |")
        for scenario in scenarios:
            before = ours.load.failures.copy()
            took = " | ".join(f"{seconds:.1f}" for seconds in scenario.run(ours).values())
            print(f"| {scenario.name} | {took} | {dict(ours.load.failures - before)} |")
            assert [part.name for part in ours.site.parts if not part.is_running()] == []
        ours.end()
        for invariant in INVARIANTS:
            print(settled(ours, invariant))
