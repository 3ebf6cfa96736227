"""Telling which card a site means by its GRES name."""

import re
from dataclasses import replace
from functools import lru_cache

from federation.catalogue.card import Card
from federation.catalogue.cards import CARDS

_FAMILIES = {
    family: re.compile(
        rf"(?:\b|nvidia|tesla|rtx|amd|instinct){family.replace('-', '-?')}(?=\b|[1-9]\d+g|sxm|pcie|nvl)"
    )
    for family in dict.fromkeys(card.family for card in CARDS.values())
}
_SLICE = re.compile(r"(?:\b|mig)([1-7])g-?([1-9]\d{0,2})gb?\b")
_MEMORY = re.compile(r"\b(\d{2,3})(?:gi?b?)?\b")
_FORM = re.compile("sxm|pcie|nvl")
# A part of a card, such as the vGPU a100-10c, whose size the name doesn't give in a form that we trust.
_PART = re.compile(r"\b(mig|vgpu|grid|shard|slice|[cdq]px|\d+[abcq]|[1-7]g)\b")
# Figures in product names that aren't a device's memory, and the memory that goes with them.
_NAMEPLATES = {
    "a16": {64: 16},
    "gh200": {120: 96, 240: 96, 480: 96},
    "b200": {192: 180},
    "gb200": {192: 186},
    "b300": {288: 269},
    "gb300": {288: 278},
    "mi250": {128: 64},
    "mi250x": {128: 64},
}


@lru_cache(maxsize=1024)
def recognise(name: str) -> Card | None:
    """None unless it is certain to have all the memory that the card says."""
    text = re.sub(r"[^a-z0-9]+", "-", name.lower())
    families = [family for family, pattern in _FAMILIES.items() if pattern.search(text)]
    cards = [card for card in CARDS.values() if card.family in families]
    if len({card.compute_capability for card in cards}) > 1:
        return None
    for family in families:
        text = _FAMILIES[family].sub("-", text)
    if sliced := _SLICE.search(text):
        return _slice_of(cards, int(sliced[1]), int(sliced[2]))
    if _PART.search(text):
        return None
    for figure in map(int, _MEMORY.findall(text)):
        cards = [c for c in cards if c.memory_gb == _NAMEPLATES.get(c.family, {}).get(figure, figure)]
    if form := _FORM.search(text):
        cards = [card for card in cards if form[0] in card.title.lower()] or cards
    return min(cards, key=lambda card: card.memory_gb, default=None)


def _slice_of(cards: list[Card], cores: int, memory_gb: int) -> Card | None:
    profile = f"{cores}g.{memory_gb}gb"
    # Drivers round a slice's memory differently, so a named card need not list the very profile.
    fitting = [card for card in cards if card.mig_profiles and card.memory_gb >= memory_gb]
    whole = fitting if cards else [card for card in CARDS.values() if profile in card.mig_profiles]
    if not whole:
        return None
    parent = f"{whole[0].family}-" if cards else ""
    return replace(
        min(whole, key=lambda card: float(card.compute_capability)),
        name=f"{parent}{profile}",
        # A family of its own, so that whoever asks for an a100 gets all of one.
        family=f"{parent}mig",
        title=f"NVIDIA {parent.upper().replace('-', ' ')}MIG {profile}",
        memory_gb=memory_gb,
        precisions=frozenset.intersection(*(card.precisions for card in whole)),
        island=1,
        mig_profiles=(),
    )
