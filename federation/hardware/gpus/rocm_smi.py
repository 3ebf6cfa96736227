"""`rocm-smi --json`, whose names change their case and wording between releases."""

import json
import re

from federation.hardware.gpus.values import MOST_CELSIUS, MOST_WATTS, NoReading, figure, first, name
from federation.hardware.records import GpuReading

START = re.compile(r'\{\s*"card\d+"\s*:')
_POWER = ("average graphics package power (w)", "current socket graphics package power (w)")
# An MI300 has no sensor at its edge.
_TEMPERATURE = ("temperature (sensor edge) (c)", "temperature (sensor junction) (c)")


def _mebibytes(text: object) -> float | None:
    size = figure(text, 2**50)
    return size and round(size / 2**20, 1)


def _reading(index: int, card: dict[str, object]) -> GpuReading:
    said = {key.lower(): value for key, value in card.items()}.get
    names = (name(said(key)) for key in ("card series", "device name"))
    return GpuReading(
        index=index,
        uuid=name(said("unique id")),
        model=next((model for model in names if model and not model.startswith("0x")), ""),
        utilisation=figure(said("gpu use (%)"), 100),
        memory_used_mb=_mebibytes(said("vram total used memory (b)")),
        memory_total_mb=_mebibytes(said("vram total memory (b)")),
        watts=first(map(said, _POWER), MOST_WATTS),
        celsius=first(map(said, _TEMPERATURE), MOST_CELSIUS),
        mig=(),
    )


def read_rocm(text: str, start: int) -> list[GpuReading]:
    """Warnings may come before and after the JSON."""
    try:
        cards, _ = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        raise NoReading("rocm-smi's JSON is cut short or broken.") from None
    return [
        _reading(int(found[1]), card)
        for key, card in cards.items()
        if (found := re.fullmatch(r"card(\d{1,3})", key)) and isinstance(card, dict)
    ]
