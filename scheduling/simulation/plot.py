"""The policies side by side: three measures as bars, and the queue over time."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from scheduling.simulation.canvas import Box, Canvas, Label, Line
from scheduling.simulation.replay import Policy, Replay
from scheduling.simulation.study import outcome_of

TEXT, MUTED, GRID = "#151922", "#5a6373", "#e4e7ec"
COLOURS = {
    Policy.SEPARATE: "#9aa3b2",
    Policy.LEAST_LOADED: "#f0a31c",
    Policy.MOORAGE: "#3069e8",
    Policy.MERGED: "#0b8271",
}
WIDTH, MARGIN, NAMES, ROW = 960, 32, 96, 28
QUEUE_HEIGHT, SAMPLES = 220, 240
UNITS = (("days", 86400, 3), ("hours", 3600, 3), ("minutes", 60, 3), ("seconds", 1, 0))


def spell(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _bars(
    x: float, title: str, values: dict[Policy, float], words: Callable[[float], str]
) -> Iterator[Box | Label]:
    yield Label(x, 84, title, TEXT, 13)
    for row, (policy, value) in enumerate(values.items()):
        y, length = 98 + row * ROW, max(1.5, 180 * value / (max(values.values()) or 1))
        yield Box(x, y, length, 18, COLOURS[policy])
        yield Label(x + length + 6, y + 13, words(value), MUTED)


def _ticks(most: float) -> range:
    """Round whole numbers, from 0 to at least `most`."""
    power = 10 ** math.floor(math.log10(max(most / 6, 1)))
    step = next(power * n for n in (1, 2, 5, 10) if power * n * 6 >= most)
    return range(0, max(1, math.ceil(most / step)) * step + 1, step)


def _queue_means(replay: Replay, seconds: float) -> list[float]:
    step, means = seconds / SAMPLES, [0.0] * SAMPLES
    for (since, jobs), (until, _) in pairwise(replay.queue):
        for sample in range(int(since / step), min(SAMPLES, int(until / step) + 1)):
            means[sample] += jobs * (min(until, (sample + 1) * step) - max(since, sample * step)) / step
    return means


def _queues(top: float, replays: Sequence[Replay]) -> Iterator[Line | Label]:
    left, right, bottom = MARGIN + NAMES, WIDTH - MARGIN, top + QUEUE_HEIGHT
    seconds = max(replay.seconds for replay in replays)
    unit, length = next((name, length) for name, length, least in UNITS if seconds >= least * length)
    curves = {replay.policy: _queue_means(replay, seconds) for replay in replays}
    levels = _ticks(max(map(max, curves.values())))
    yield Label(left, top - 16, "Jobs waiting", TEXT, 13)
    for jobs in levels:
        y = bottom - QUEUE_HEIGHT * jobs / levels[-1]
        yield Line([(left, y), (right, y)], GRID)
        yield Label(left - 10, y + 4, f"{jobs:,}", MUTED, anchor="end")
    for time in _ticks(seconds / length):
        if (x := left + (right - left) * time * length / seconds) < right - 20:
            yield Label(x, bottom + 18, f"{time:,}" if time else f"0 {unit}", MUTED, anchor="middle")
    for policy in sorted(curves, key=lambda policy: policy == Policy.MOORAGE):
        points = [
            (left + (right - left) * (sample + 0.5) / SAMPLES, bottom - QUEUE_HEIGHT * jobs / levels[-1])
            for sample, jobs in enumerate(curves[policy])
        ]
        yield Line(points, COLOURS[policy], 1.75)


def plot(title: str, replays: Sequence[Replay]) -> Canvas:
    outcomes, top = list(map(outcome_of, replays)), 150 + ROW * len(replays)
    canvas = Canvas(title, WIDTH, top + QUEUE_HEIGHT + 44, [Label(MARGIN, 44, title, TEXT, 19)])
    for row, each in enumerate(outcomes):
        canvas.marks.append(Label(MARGIN + NAMES - 10, 111 + row * ROW, each.policy, TEXT, anchor="end"))
    large = f"Mean wait, jobs of {outcomes[0].large_job_gpus} or more GPUs"
    panels: list[tuple[str, dict[Policy, float], Callable[[float], str]]] = [
        ("Mean wait", {each.policy: each.mean_wait_seconds for each in outcomes}, spell),
        (large, {each.policy: each.large_job_wait_seconds for each in outcomes}, spell),
        (
            "GPU-hours idle while a job waits",
            {e.policy: e.idle_gpu_hours for e in outcomes},
            "{:,.1f}".format,
        ),
    ]
    for column, panel in enumerate(panels):
        canvas.marks.extend(_bars(MARGIN + NAMES + 274 * column, *panel))
    canvas.marks.extend(_queues(top, replays))
    return canvas
