from enum import StrEnum


class Tier(StrEnum):
    """From the strongest claim on a GPU to the weakest."""

    GUARANTEED = "guaranteed"
    FLEXIBLE = "flexible"
    RECLAIMABLE = "reclaimable"


TIER_CHOICES = [(tier.value, tier.value.capitalize()) for tier in Tier]
