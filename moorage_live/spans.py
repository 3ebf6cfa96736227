"""Sets of addresses, as starts and ends that are in order and don't overlap."""

from __future__ import annotations

from typing import Iterable, List, Tuple

Spans = List[Tuple[int, int]]


def joined(spans: Iterable[tuple[int, int]]) -> Spans:
    """Those that touch become one."""
    result: Spans = []
    for start, end in sorted(spans):
        result.append((result.pop()[0] if result and result[-1][1] == start else start, end))
    return result


def overlap(ones: Spans, others: Spans) -> Spans:
    result, at = [], 0
    for start, end in ones:
        while at < len(others) and others[at][1] <= start:
            at += 1
        for index in range(at, len(others)):
            if others[index][0] >= end:
                break
            result.append((max(start, others[index][0]), min(end, others[index][1])))
    return result
