"""From Slurm's indexes to cards. Slurm counts each MIG slice as a GPU, and a reading is of a card."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from federation.hardware.records import GpuReading


@dataclass(frozen=True, slots=True)
class Summary:
    """Of several cards. A sum or mean is unknown if any card's figure is."""

    utilisation: float | None
    busiest: float | None
    memory_mb: float | None
    gpu_watts: float | None
    gpu_celsius: float | None


def _total(values: Sequence[float | None]) -> float | None:
    return sum(value or 0 for value in values) if values and None not in values else None


def _highest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def summarise(cards: Sequence[GpuReading]) -> Summary:
    busy = _total([card.utilisation for card in cards])
    return Summary(
        busy and busy / len(cards),
        _highest(card.utilisation for card in cards),
        _total([card.memory_used_mb for card in cards]),
        _total([card.watts for card in cards]),
        _highest(card.celsius for card in cards),
    )


def cards_by_slurm_index(cards: Sequence[GpuReading], slurm_gpus: int) -> list[GpuReading]:
    """Empty where the order isn't certain, since a wrong guess would show one tenant another's work."""
    order = [card for card in cards for _ in card.mig or ("",)]
    sliced = [bool(card.mig) for card in cards]
    # Slurm may count whole cards before slices, or go card by card. Both must come to the same.
    return order if len(order) == slurm_gpus and sliced == sorted(sliced) else []


def held_part(order: Sequence[GpuReading], indexes: Iterable[int]) -> list[GpuReading]:
    """What the holder of those GPUs may know: of a shared card, nothing that its neighbours do."""
    cards = {card.index: card for card in order}
    parts = []
    for index, slices in sorted(Counter(order[i].index for i in indexes if i < len(order)).items()):
        card = cards[index]
        if (share := slices / len(card.mig or ("",))) < 1:
            card = replace(
                card,
                utilisation=0.0 if card.utilisation == 0 else None,
                memory_used_mb=None,
                memory_total_mb=None,
                watts=card.watts and card.watts * share,
            )
        parts.append(card)
    return parts
