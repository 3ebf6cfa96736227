"""A history of readings, laid out for drawing. Where nothing is known there is a gap, and not a zero."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from io import BytesIO

from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.translation import gettext
from PIL import Image, ImageDraw, ImageFont

from federation.models import Machine
from federation.models.samples import Sample

Point = tuple[float, float]  # in percent, from the top left


@dataclass(frozen=True, slots=True)
class Trace:
    title: str
    unit: str
    latest: float
    peak: float
    top: float
    start: datetime
    end: datetime
    stretches: tuple[tuple[Point, ...], ...]

    @property
    def line(self) -> str:
        return " ".join(map(_path, self.stretches))

    @property
    def area(self) -> str:
        return " ".join(_path([(s[0][0], 100), *s, (s[-1][0], 100)]) + "Z" for s in self.stretches)


def _path(points: Iterable[Point]) -> str:
    return "M" + "L".join(f"{x:.4g},{y:.4g}" for x, y in points)


def _round_above(peak: float) -> float:
    step = 10.0 ** math.floor(math.log10(max(peak, 1)))
    return next(step * size for size in (1, 2, 3, 4, 5, 6, 8, 10) if step * size >= peak)


def trace(samples: Sequence[Sample], column: str, title: str, unit: str, until: datetime) -> Trace | None:
    """The samples are in the order of their times."""
    scale = 1024 if column == "memory_mb" else 1
    known = [(s, value / scale) for s in samples if (value := getattr(s, column)) is not None]
    if not known:
        return None
    start = samples[0].at
    end = max(min(until, samples[-1].at + timedelta(seconds=samples[-1].seconds)), samples[-1].at)
    length = max((end - start).total_seconds(), 1)
    peak = max(value for _, value in known)
    top = 100 if unit == "%" else _round_above(peak)
    stretches: list[list[Point]] = []
    reached = -1.0
    for sample, value in known:
        since, height = (sample.at - start).total_seconds(), 100 - 100 * value / top
        if since > reached:
            stretches.append([])
        reached = since + sample.seconds
        stretches[-1] += [(100 * since / length, height), (100 * min(reached / length, 1), height)]
    return Trace(title, unit, known[-1][1], peak, top, start, end, tuple(map(tuple, stretches)))


def traces(samples: Sequence[Sample], until: datetime) -> list[Trace]:
    columns = {
        "utilisation": (gettext("GPU utilisation"), "%"),
        "memory_mb": (gettext("GPU memory in use"), "GiB"),
        "gpu_watts": (gettext("GPU power"), "W"),
        "gpu_celsius": (gettext("Hottest GPU"), "°C"),
        "watts": (gettext("Machine power"), "W"),
        "celsius": (gettext("Inlet temperature"), "°C"),
    }
    drawn = (
        trace(samples, column, *words, until)
        for column, words in columns.items()
        if samples and hasattr(samples[0], column)
    )
    return [each for each in drawn if each]


def machine_history(machine: Machine) -> str:
    """As HTML that needs no style sheet. Empty when there is none."""
    drawn = traces(list(machine.samples.all()), timezone.now())
    return render_to_string("parts/traces.html", {"traces": drawn}) if drawn else ""


def as_png(drawn: Trace) -> bytes:
    """For mail, where SVG isn't shown. It has twice the pixels that it is shown with."""
    image = Image.new("RGB", (1040, 360), "white")
    pen, font, muted = ImageDraw.Draw(image), ImageFont.load_default(22), "#5a6373"
    left, right, top, bottom = 90, 1030, 56, 316

    def place(x: float, y: float) -> Point:
        return left + (right - left) * x / 100, top + (bottom - top) * y / 100

    pen.text((left, 8), drawn.title, "#151922", font)
    for y in (0, 50, 100):
        pen.line([place(0, y), place(100, y)], "#e4e7ec", 2)
        pen.text(
            (left - 12, place(0, y)[1]), f"{drawn.top * (100 - y) / 100:g}{drawn.unit}", muted, font, "rm"
        )
    for stretch in drawn.stretches:
        points = [place(*point) for point in stretch]
        pen.polygon([(points[0][0], bottom), *points, (points[-1][0], bottom)], "#dae4fb")
        pen.line(points, "#3069e8", 4)
    for x, moment, anchor in ((left, drawn.start, "la"), (right, drawn.end, "ra")):
        pen.text((x, bottom + 12), f"{moment:%d %b, %H:%M %Z}", muted, font, anchor)
    image.save(file := BytesIO(), "PNG")
    return file.getvalue()
