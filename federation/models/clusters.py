import re
from typing import ClassVar

from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator, RegexValidator
from django.db import models

from tenants.models.names import validate_slug

MOST_CLUSTERS = 16


def validate_address(text: str) -> None:
    found = re.fullmatch(r"(\w[\w.-]*|\[[0-9a-fA-F:.]+\]):(\d{1,5})", text, re.ASCII)
    if not found or not 0 < int(found[2]) < 2**16:
        raise ValidationError("Write it as HOST:PORT, with an IPv6 address in square brackets.")


def validate_tenants(text: str) -> None:
    if not re.fullmatch(r"\*|[a-z0-9-]+(, *[a-z0-9-]+)*", text):
        raise ValidationError("Give tenants' slugs with commas between, or * for every tenant.")


class Members(models.Manager["Cluster"]):
    """A removed cluster keeps its row, for the workloads that ran on it, and is otherwise gone."""

    def get_queryset(self) -> models.QuerySet["Cluster"]:
        return super().get_queryset().exclude(membership=Cluster.Membership.REMOVED)


class Cluster(models.Model):
    class Membership(models.TextChoices):
        OBSERVED = "observed"
        OPEN = "open"
        CORDONED = "cordoned"
        DRAINING = "draining"
        LEAVING = "leaving"
        REMOVED = "removed"

    class State(models.TextChoices):
        ONLINE = "online"
        SUSPECT = "suspect"
        LOST = "lost"

    class Approval(models.TextChoices):
        AUTOMATIC = "automatic"
        MANUAL = "manual"

    class Kind(models.TextChoices):
        SLURM = "slurm", "Slurm"
        MOORAGE = "moorage", "Another Moorage"

    ON_THE_WAY_OUT = (Membership.DRAINING, Membership.LEAVING)

    name = models.CharField(
        max_length=40, unique=True, validators=[validate_slug], help_text="Its ClusterName in slurm.conf."
    )
    kind = models.CharField(max_length=10, choices=Kind, default=Kind.SLURM, db_default="slurm")
    open_to = models.CharField(
        max_length=4000,
        blank=True,
        default="",
        db_default="",
        validators=[validate_tenants],
        help_text="For another Moorage: the tenants whose work may go there, with commas between, or * for "
        "all. There it runs as one user, so each can read the others' files.",
    )
    description = models.CharField(max_length=200, blank=True)
    secret = models.CharField(
        max_length=80,
        validators=[RegexValidator(r"\A\w[\w.-]*\Z", "Use a file name, without a folder.")],
        help_text="The name of the access file that only this cluster's site worker holds.",
    )
    policy_approval = models.CharField(
        max_length=10,
        choices=Approval,
        default=Approval.AUTOMATIC,
        help_text="With manual, every change to this cluster's Slurm policy waits for staff.",
    )
    requests_per_second = models.PositiveIntegerField(
        default=200,
        validators=[MinValueValidator(1)],
        help_text="The most change requests that its site worker applies in a second.",
    )

    region = models.CharField(
        max_length=40, blank=True, validators=[validate_slug], help_text="For data residency, such as eu."
    )
    standby = models.BooleanField(default=False, help_text="Work from a lost cluster comes here first.")
    queue_threshold = models.PositiveIntegerField(
        default=5,
        db_default=5,
        help_text="With more jobs than this waiting for it, movable work may leave to make room.",
    )
    most_nodes_out = models.PositiveIntegerField(
        default=2, db_default=2, help_text="How many nodes health rules may have out of service at once."
    )
    address = models.CharField(
        max_length=260,
        blank=True,
        validators=[validate_address],
        help_text="A HOST:PORT of its own that the other clusters can connect to, to measure their links.",
    )

    membership = models.CharField(max_length=10, choices=Membership, default=Membership.OPEN, editable=False)
    state = models.CharField(max_length=10, choices=State, default=State.SUSPECT, editable=False)
    last_seen_at = models.DateTimeField(null=True, editable=False)
    heard_since = models.DateTimeField(null=True, editable=False, help_text="With no long silence.")
    given_up_at = models.DateTimeField(null=True, editable=False, help_text="When its work began to leave.")
    last_error = models.TextField(blank=True, editable=False)
    surveyed_at = models.DateTimeField(null=True, editable=False)
    slurm_version = models.CharField(max_length=20, blank=True, editable=False)
    pyxis = models.BooleanField("Pyxis", default=False, editable=False)
    max_array_size = models.PositiveIntegerField(default=1001, editable=False)
    missing_settings = models.JSONField(default=list, editable=False, help_text="What its slurm.conf lacks.")
    switches = models.JSONField(default=dict, editable=False, help_text="Each leaf switch's node list.")
    offer = models.JSONField(null=True, editable=False, help_text="What another Moorage last offered.")
    loop = models.TextField(blank=True, default="", db_default="", editable=False)

    objects: ClassVar[Members] = Members()
    including_removed: ClassVar[models.Manager["Cluster"]] = models.Manager()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name

    @property
    def online(self) -> bool:
        return self.state == self.State.ONLINE

    @property
    def is_moorage(self) -> bool:
        """It has no nodes that we know, and is reached through its REST API."""
        return self.kind == self.Kind.MOORAGE

    @property
    def offered_gpus(self) -> int:
        return self.offer["gpus"] if self.offer else 0

    def is_open_to(self, tenant: str) -> bool:
        return self.open_to == "*" or tenant in self.open_to.replace(" ", "").split(",")

    @property
    def observed(self) -> bool:
        """Moorage reads it and changes nothing. Only a cluster that joins can be so, until it is managed."""
        return self.membership == self.Membership.OBSERVED

    @property
    def on_its_way_out(self) -> bool:
        return self.membership in self.ON_THE_WAY_OUT

    @property
    def takes_work(self) -> bool:
        return self.online and self.membership == self.Membership.OPEN
