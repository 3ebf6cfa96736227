import random
from dataclasses import dataclass, field, replace

import pytest

from scheduling.policy.shares import Claim, Slot, confirmed, reshare, targets

GPU = 1000


def gpus(shares):
    return {key: units / GPU for key, units in shares.items()}


def slot(share, used=0, **rest):
    return Slot(granted=share * GPU, held=share * GPU, used=used * GPU, **{"weight": 1} | rest)


def test_an_idle_cap_is_spread_by_size_in_whole_gpus():
    slots = {"a": Slot(weight=64), "b": Slot(weight=32), "c": Slot(weight=32)}
    assert gpus(reshare(10 * GPU, slots, [])) == {"a": 5, "b": 3, "c": 2}


def test_idle_shares_stay_where_they_are_until_they_are_levelled():
    slots = {"a": slot(8), "b": slot(0)}
    assert gpus(targets(8 * GPU, slots, [], level=False)) == {"a": 8, "b": 0}
    assert gpus(targets(8 * GPU, slots, [], level=True)) == {"a": 4, "b": 4}


def test_a_share_grows_only_once_another_has_been_confirmed_and_vacated():
    slots, claims = {"a": slot(4, used=2), "b": slot(4)}, [Claim("b", 8 * GPU)]
    assert gpus(reshare(8 * GPU, slots, claims)) == {"a": 0, "b": 4}
    shrunk = replace(slots["a"], granted=0)
    assert confirmed(shrunk, 4 * GPU) == confirmed(shrunk, None) == 4 * GPU
    assert confirmed(shrunk, 0) == 2 * GPU
    assert gpus(reshare(8 * GPU, slots | {"a": Slot()}, claims)) == {"a": 0, "b": 8}


def test_a_job_that_has_to_gather_keeps_nothing_from_an_earlier_one_that_fits():
    slots = {"a": slot(49, used=47), "b": slot(16, used=16), "c": slot(15, used=8)}
    claims = [Claim("c", 8 * GPU), Claim("a", 2 * GPU)]
    assert gpus(targets(80 * GPU, slots, claims, level=False)) == {"a": 48, "b": 15, "c": 16}


def test_a_cluster_that_is_away_keeps_its_share_and_a_job_that_can_never_fit_takes_none():
    slots = {"a": slot(4, frozen=True), "b": slot(2), "c": slot(2)}
    claims = [Claim("b", 6 * GPU), Claim("c", 3 * GPU)]
    assert gpus(targets(8 * GPU, slots, claims, level=False)) == {"a": 4, "b": 1, "c": 3}


@dataclass
class Site:
    """A cluster, which enforces whatever limit it was last given."""

    limit: int = 0
    running: list = field(default_factory=list)
    waiting: list = field(default_factory=list)  # (turn, units)
    writing: int | None = None  # what a site worker has read, and has yet to write

    def start_jobs(self):
        for job in list(self.waiting):
            if sum(self.running) + job[1] <= self.limit:
                self.waiting.remove(job)
                self.running.append(job[1])


class Federation:
    """Each method is one step that either happens whole or not at all."""

    def __init__(self, chance):
        self.chance, self.cap, self.turn = chance, chance.randint(1, 24) * GPU, 0
        self.sites = {name: Site() for name in "abcd"[: chance.randint(2, 4)]}
        self.rows = {name: Slot(weight=chance.randint(0, 3)) for name in self.sites}
        self.seen = {name: (0, []) for name in self.sites}

    def submit(self, name):
        self.turn += 1
        self.sites[name].waiting.append((self.turn, self.chance.randint(1, self.cap // 125) * 125))

    def finish(self, name):
        if running := self.sites[name].running:
            running.pop(self.chance.randrange(len(running)))

    def schedule(self, name):
        self.sites[name].start_jobs()

    def poll(self, name):
        self.seen[name] = sum(self.sites[name].running), list(self.sites[name].waiting)

    def go_silent(self, name):
        self.rows[name] = replace(self.rows[name], frozen=not self.rows[name].frozen)

    def plan(self, _):
        slots = {name: replace(row, used=self.seen[name][0]) for name, row in self.rows.items()}
        jobs = sorted((turn, name, units) for name, (_, queue) in self.seen.items() for turn, units in queue)
        claims = [Claim(name, units) for _, name, units in jobs]
        for name, granted in reshare(self.cap, slots, claims, level=self.chance.random() < 0.1).items():
            self.rows[name] = replace(self.rows[name], granted=granted, held=max(granted, slots[name].held))

    def read(self, name):
        self.sites[name].writing = self.rows[name].granted

    def write(self, name):
        site = self.sites[name]
        site.limit, site.writing = site.limit if site.writing is None else site.writing, None

    def crash(self, name):
        self.sites[name].writing = None

    def confirm(self, name):
        site, row = self.sites[name], self.rows[name]
        if site.writing is None:
            self.rows[name] = replace(row, held=confirmed(replace(row, used=sum(site.running)), site.limit))

    def check(self):
        assert sum(max(site.limit, sum(site.running)) for site in self.sites.values()) <= self.cap
        assert sum(row.granted for row in self.rows.values()) <= self.cap


STEPS = (
    "submit",
    "finish",
    "schedule",
    "poll",
    "go_silent",
    "plan",
    "plan",
    "read",
    "write",
    "crash",
    "confirm",
)


@pytest.mark.parametrize("seeds", [range(first, first + 40) for first in (0, 40, 80)], ids=str)
def test_shares_never_sum_past_their_cap_whatever_step_a_crash_interrupts_and_every_job_then_runs(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        federation = Federation(chance)
        for _ in range(300):
            getattr(federation, chance.choice(STEPS))(chance.choice(list(federation.sites)))
            federation.check()

        federation.rows = {name: replace(row, frozen=False) for name, row in federation.rows.items()}
        for _ in range(6 * federation.turn + 6):
            for step in ("poll", "plan", "read", "write", "confirm", "finish", "schedule"):
                for name in list(federation.sites)[: 1 if step == "plan" else None]:
                    getattr(federation, step)(name)
                    federation.check()
            if not any(site.waiting for site in federation.sites.values()):
                break
        else:
            pytest.fail(f"With seed {seed}, jobs still wait: {federation.sites}")
