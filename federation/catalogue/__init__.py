"""The GPUs that Moorage knows. Pure: no Django."""

from federation.catalogue.card import Card, Precision, Vendor

__all__ = ["Card", "Precision", "Vendor"]
