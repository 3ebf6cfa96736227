"""A short history of readings, for charts."""

from django.db import models

from federation.models.machines import Machine


class Sample(models.Model):
    """The readings of a few minutes, or later of an hour, for all of its subject's GPUs together."""

    at = models.DateTimeField()
    seconds = models.PositiveIntegerField()
    readings = models.PositiveIntegerField(default=1)
    utilisation = models.FloatField(null=True, help_text="The mean, in percent.")
    busiest = models.FloatField(null=True, help_text="The highest of any GPU at any reading.")
    memory_mb = models.FloatField(null=True, help_text="In use, on all of them.")
    gpu_watts = models.FloatField(null=True, help_text="Of all of them.")
    gpu_celsius = models.FloatField(null=True, help_text="The highest of any GPU at any reading.")

    MEANS: tuple[str, ...] = ("utilisation", "memory_mb", "gpu_watts")
    PEAKS = ("busiest", "gpu_celsius")
    SUBJECT: str  # the column that says whose it is

    class Meta:
        abstract = True


class MachineSample(Sample):
    machine = models.ForeignKey(Machine, models.CASCADE, related_name="samples", db_index=False)
    watts = models.FloatField(null=True, help_text="Of the whole machine, from its BMC.")
    celsius = models.FloatField(null=True, help_text="At the inlet.")

    MEANS = (*Sample.MEANS, "watts", "celsius")
    SUBJECT = "machine_id"

    class Meta:
        ordering = ["at"]
        constraints = [models.UniqueConstraint(fields=["machine", "at"], name="one_machine_sample")]

    def __str__(self) -> str:
        return f"{self.machine_id} at {self.at}"
