from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from federation.models import Cluster


def _weight(help_text: str) -> Any:
    bounds = [MinValueValidator(0), MaxValueValidator(10_000)]
    return models.FloatField(null=True, blank=True, validators=bounds, help_text=help_text)


class PlacementPolicy(models.Model):
    """The scheduler's weights, where staff have changed them from the defaults. There is one row at most."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)

    queue_depth = _weight("Against a cluster whose own queue is long.")
    data_locality = _weight("For the cluster where a job's volumes are at home.")
    network_distance = _weight("Against a slow or narrow link to that cluster.")
    price = _weight("For the card that costs the tenant less.")
    fragmentation = _weight("For filling nodes that are already in use.")
    interconnect = _weight("For one NVLink island, or one switch.")

    priority = _weight("Points for a contract's priority of 100.")
    deadline = _weight("Points for a job that has to start now to meet its deadline.")
    fair_share = _weight("Points for an owner who has used nothing lately.")
    ageing = _weight("Points for each hour of waiting.")
    patience_seconds = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MaxValueValidator(7 * 24 * 3600)],
        help_text="How long a job waits before a cluster starts saving nodes up for it.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "placement weights"
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_placement_policy")]

    def __str__(self) -> str:
        return "Placement weights"


class Occupancy(models.Model):
    """What the jobs on a cluster hold, the site's own included, as of its last poll."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, related_name="+")
    holdings = models.JSONField(default=list, help_text="Node, GPUs, CPUs, MiB, tier, start and latest end.")

    class Meta:
        verbose_name_plural = "occupancies"

    def __str__(self) -> str:
        return f"Occupancy of {self.cluster}"
