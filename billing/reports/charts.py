"""Charts over days, as SVG paths. A day is one unit wide and the plot 100 high, and the page stretches it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from math import floor, log10

from billing.reports.scope import DAY

STEPS = 4
MOST_DATES = 6


@dataclass(frozen=True, slots=True)
class Chart:
    width: int
    areas: list[tuple[str, str]]  # a class and a path
    lines: list[tuple[str, str]]
    ticks: list[str]  # from the top down
    dates: list[tuple[str, date]]  # how far along, in percent
    tips: Sequence[str]  # one for each day


def _ceiling(peak: float) -> float:
    """The lowest top of an axis whose steps are round numbers."""
    step = max(peak / STEPS, 1)
    size = 10 ** floor(log10(step))
    steps = (size * n for n in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10))
    return STEPS * next(each for each in steps if each >= step - 1e-9 and each == int(each))


def _outline(values: Sequence[float], top: float) -> str:
    """A day's figure holds for the whole day, so this is a staircase."""
    heights = [round(100 - 100 * value / top, 2) for value in values]
    turns = (f"H{x}V{y:g}" for x, y in enumerate(heights) if x and y != heights[x - 1])
    return f"M0 {heights[0]:g}{''.join(turns)}H{len(values)}"


def chart(
    first: date,
    stacked: Mapping[str, Sequence[float]],
    lines: Mapping[str, Sequence[float]],
    *,
    tips: Sequence[str] = (),
    at_least: float = 0,
    unit: str = "",
) -> Chart:
    """`stacked` goes from the bottom up."""
    width = len(next(iter(stacked.values())))
    tops, sums = {}, [0.0] * width
    for name, values in stacked.items():
        tops[name] = sums = [below + value for below, value in zip(sums, values, strict=True)]
    top = _ceiling(max(at_least, *(max(values) for values in (sums, *lines.values()))))
    every = -(-width // MOST_DATES)
    return Chart(
        width=width,
        areas=[(name, f"{_outline(tops[name], top)}V100H0Z") for name in reversed(tops)],
        lines=[(name, _outline(values, top)) for name, values in lines.items()],
        ticks=[f"{top * n / STEPS:,.0f}{unit}" for n in range(STEPS, -1, -1)],
        dates=[(f"{100 * x / width:.2f}", first + x * DAY) for x in range(0, width - every // 2, every)],
        tips=tips,
    )
