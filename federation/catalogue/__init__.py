"""The GPUs that Moorage knows. Pure: no Django."""

from federation.catalogue.card import Card, Precision, Vendor
from federation.catalogue.cards import CARDS
from federation.catalogue.names import recognise

__all__ = ["CARDS", "Card", "Precision", "Vendor", "recognise"]
