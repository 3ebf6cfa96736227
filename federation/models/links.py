from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from federation.models.clusters import Cluster


class Link(models.Model):
    """The network between two clusters. It has no direction, so the one with the lower id comes first."""

    one = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    other = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    gbps = models.FloatField(
        "bandwidth (Gbit/s)",
        null=True,
        blank=True,
        validators=[MinValueValidator(0.001), MaxValueValidator(1_000_000)],
    )
    latency_ms = models.FloatField("round trip (ms)", null=True, editable=False)
    measured_at = models.DateTimeField(null=True, editable=False)
    measured_from = models.ForeignKey(Cluster, models.SET_NULL, null=True, editable=False, related_name="+")
    last_error = models.TextField(blank=True, editable=False)

    class Meta:
        ordering = ["one_id", "other_id"]
        constraints = [
            models.UniqueConstraint(fields=["one", "other"], name="one_link_for_a_pair"),
            models.CheckConstraint(condition=models.Q(one__lt=models.F("other")), name="link_ends_in_order"),
        ]

    def __str__(self) -> str:
        return f"{self.one} to {self.other}"
