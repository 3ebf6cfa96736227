from ipaddress import ip_network

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from federation.models.clusters import Cluster


def networks_in(text: str) -> list[str]:
    return [str(ip_network(word)) for word in text.replace(",", " ").split()]


def validate_networks(text: str) -> None:
    try:
        networks_in(text)
    except ValueError:
        raise ValidationError("Write networks like 10.8.0.0/16, with commas between.") from None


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
    fabric = models.CharField(
        max_length=200,
        blank=True,
        db_default="",
        default="",
        validators=[validate_networks],
        help_text="The networks, such as 10.8.0.0/16, on which each end's nodes reach the other's. "
        "Moves use a node's address in one of them. Empty uses its host name's.",
    )
    trusted = models.BooleanField(
        default=False, db_default=False, help_text="Nobody else can read it, so moves don't encrypt."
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
