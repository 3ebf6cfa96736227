from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from federation.models.machines import Machine
from tenants.models import ChangeRequest


class BmcOperation(models.Model):
    """Something that a BMC is to do. Its change request says who allowed it, and what came of it."""

    class Action(models.TextChoices):
        ON = "on", "Power on"
        OFF = "off", "Power off at once"
        SHUT_DOWN = "shut_down", "Shut down"
        RESET = "reset", "Reset"
        CYCLE = "cycle", "Power-cycle"
        CAP = "cap", "Cap power"  # the argument is watts, or empty for no cap
        BOOT = "boot", "Set the next boot device"
        INSERT = "insert", "Insert virtual media"
        EJECT = "eject", "Eject virtual media"

    machine = models.ForeignKey(Machine, models.CASCADE, related_name="operations")
    action = models.CharField(max_length=10, choices=Action)
    argument = models.CharField(max_length=1000, blank=True)
    request = models.OneToOneField(ChangeRequest, models.PROTECT, related_name="+")
    sent_at = models.DateTimeField(null=True, blank=True, help_text="From then on, the BMC may have done it.")
    taken_at = models.DateTimeField(null=True, blank=True, help_text="When the BMC said that it would.")
    awaited = models.CharField(max_length=10, blank=True, help_text="The power that what was sent leads to.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="request__tenant")

    class Meta:
        ordering = ["-id"]
        verbose_name = "BMC operation"

    def __str__(self) -> str:
        return f"{self.get_action_display()}: {self.machine}"
