"""DCGM's exporter, in Prometheus's text format."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from federation.hardware.gpus.values import MOST_CELSIUS, MOST_WATTS, count, figure, first, name
from federation.hardware.records import GpuReading

_SAMPLE = re.compile(r"^DCGM_FI_(\w+)(\{.*\})[ \t]+(\S+)", re.M)
_LABEL = re.compile(r'[{,]\s*(\w+)="((?:[^"\\]|\\.)*)"')
_SEVENTHS = re.compile(r"([1-7])g\.")
Figures = dict[str, str]


@dataclass(slots=True)
class _Card:
    labels: dict[str, str] = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)
    # Under MIG, each sample is of an instance, and repeats the card's power and temperature.
    slices: dict[tuple[int, str], Figures] = field(default_factory=lambda: defaultdict(dict))


def _figures_for(text: str, cards: dict[int, _Card]) -> Figures:
    labels = dict(_LABEL.findall(text))
    if (index := count(labels.get("gpu"))) is None:
        return {}  # of a switch, a link or a CPU
    card = cards[index]
    card.labels |= labels
    if (instance := count(labels.get("GPU_I_ID"))) is None:
        return card.figures
    return card.slices[instance, name(labels.get("GPU_I_PROFILE"))]


def _whole(parts: list[float | None]) -> float | None:
    return None if None in parts else sum(part or 0 for part in parts)


def _utilisation(card: _Card) -> float | None:
    if not card.slices:
        active = figure(card.figures.get("PROF_GR_ENGINE_ACTIVE"), 1)
        return first([card.figures.get("DEV_GPU_UTIL"), active and round(100 * active, 1)], 100)
    sizes = [int(found[1]) if (found := _SEVENTHS.search(profile)) else 1 for _, profile in card.slices]
    shares = [figure(figures.get("PROF_GR_ENGINE_ACTIVE"), 1) for figures in card.slices.values()]
    busy = _whole([share and share * size for share, size in zip(shares, sizes, strict=True)])
    return busy and round(100 * busy / sum(sizes), 1)


def _memory(figures: Figures) -> tuple[float | None, float | None]:
    used, free, reserved, total = (
        figure(figures.get(f"DEV_FB_{part}")) for part in ("USED", "FREE", "RESERVED", "TOTAL")
    )
    return used, total or _whole([used, free, reserved or 0])


def _reading(index: int, card: _Card) -> GpuReading:
    def of_card(metric: str) -> list[str | None]:
        return [figures.get(metric) for figures in (card.figures, *card.slices.values())]

    used, total = _memory(card.figures)
    if used is None and card.slices:
        used, total = (_whole(list(side)) for side in zip(*map(_memory, card.slices.values()), strict=True))
    return GpuReading(
        index=index,
        uuid=name(card.labels.get("UUID") or card.labels.get("uuid")),
        model=name(card.labels.get("modelName")),
        utilisation=_utilisation(card),
        memory_used_mb=used,
        memory_total_mb=total,
        watts=first(of_card("DEV_POWER_USAGE") + of_card("DEV_POWER_USAGE_INSTANT"), MOST_WATTS),
        celsius=first(of_card("DEV_GPU_TEMP"), MOST_CELSIUS),
        ecc_corrected=count(first(of_card("DEV_ECC_SBE_VOL_TOTAL"))),
        ecc_uncorrected=count(first(of_card("DEV_ECC_DBE_VOL_TOTAL"))),
        xid=count(first(of_card("DEV_XID_ERRORS"))),
        mig=tuple(profile for _, profile in sorted(card.slices)),
        emulated=card.labels.get("emulated") == "true",
    )


def read_dcgm(text: str) -> list[GpuReading]:
    cards: dict[int, _Card] = defaultdict(_Card)
    by_labels: dict[str, Figures] = {}  # a card's samples repeat its labels, so they are parsed once
    for metric, labels, value in _SAMPLE.findall(text):
        if labels not in by_labels:
            by_labels[labels] = _figures_for(labels, cards)
        by_labels[labels][metric] = value
    return [_reading(index, card) for index, card in sorted(cards.items())]
