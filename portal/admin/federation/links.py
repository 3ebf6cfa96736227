"""A few clusters are drawn as a ring. More would tangle, so they get a matrix."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from federation.models import Link
from portal.admin.federation.clusters import ClusterCard

MOST_IN_A_RING = 4
MOST_FAULTS = 5
BANDS_MS = (2, 20, 80)  # a campus, a region, a continent


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class Pair:
    one: ClusterCard
    other: ClusterCard
    link: Link | None

    @property
    def latency(self) -> str:
        if not self.link or (ms := self.link.latency_ms) is None:
            return ""
        return f"{ms:,.{2 if ms < 1 else 1 if ms < 10 else 0}f}"

    @property
    def bandwidth(self) -> str:
        return f"{self.link.gbps:,g}" if self.link and self.link.gbps else ""

    @property
    def look(self) -> str:
        if self.link and self.link.last_error:
            return "broken"
        if not self.link or self.link.latency_ms is None:
            return "unmeasured"
        return f"band{bisect(BANDS_MS, self.link.latency_ms)}"


@dataclass(frozen=True)
class Edge:
    pair: Pair
    start: Point
    end: Point
    label: Point


@dataclass(frozen=True)
class Network:
    ring: list[tuple[ClusterCard, Point]]
    edges: list[Edge]
    matrix: list[tuple[ClusterCard, list[Pair | None]]]
    faults: list[Pair]
    more_faults: int


def _ring(count: int) -> list[Point]:
    """In hundredths of the drawing, which it fills."""
    angles = [math.tau * (n - 0.5 * (count % 2 == 0)) / count for n in range(count)]

    def spread(values: list[float], margin: int) -> list[int]:
        low, size = min(values), max(values) - min(values)
        return [round(margin + (100 - 2 * margin) * (v - low) / size) if size > 0.01 else 50 for v in values]

    return list(map(Point, spread([*map(math.sin, angles)], 15), spread([-math.cos(a) for a in angles], 10)))


def _edge(pair: Pair, start: Point, end: Point, *, crosses: bool) -> Edge:
    along = 0.3 if crosses else 0.5  # two diagonals' labels would meet in the middle
    label = Point(*(round(a + along * (b - a)) for a, b in zip(start, end, strict=True)))
    return Edge(pair, start, end, label)


def network_of(cards: Sequence[ClusterCard]) -> Network:
    links = {(link.one_id, link.other_id): link for link in Link.objects.all()}
    pairs = {
        (i, j): Pair(one, other, links.get((one.cluster.pk, other.cluster.pk)))
        for (i, one), (j, other) in combinations(enumerate(cards), 2)
    }
    broken = [pair for pair in pairs.values() if pair.look == "broken"]
    faults = broken[:MOST_FAULTS], len(broken[MOST_FAULTS:])
    if not 1 < len(cards) <= MOST_IN_A_RING:
        rows = [[pairs.get((min(i, j), max(i, j))) for j in range(len(cards))] for i in range(len(cards))]
        return Network([], [], list(zip(cards, rows, strict=True)) if pairs else [], *faults)
    points = _ring(len(cards))
    edges = [
        _edge(pair, points[i], points[j], crosses=1 < j - i < len(cards) - 1)
        for (i, j), pair in pairs.items()
    ]
    return Network(list(zip(cards, points, strict=True)), edges, [], *faults)
