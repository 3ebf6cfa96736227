"""Imported accounting, and the ledger's checks against Slurm."""

from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from federation.models import Cluster
from tenants.models import Meter, Project, Tenant


class SlurmAccount(models.Model):
    """An account that imported jobs ran in, with their totals."""

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="+", db_index=False)
    name = models.CharField(max_length=200, blank=True, help_text="Empty if the file named none.")
    project = models.ForeignKey(
        Project, models.PROTECT, null=True, blank=True, related_name="+", help_text="Whose usage it is."
    )
    jobs = models.PositiveBigIntegerField(default=0)
    gpu_seconds = models.DecimalField("GPU-seconds", max_digits=24, decimal_places=0, default=0)
    cpu_seconds = models.DecimalField("CPU-seconds", max_digits=24, decimal_places=0, default=0)
    first_start = models.DateTimeField()
    last_end = models.DateTimeField()

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="project__tenant")

    class Meta:
        ordering = ["cluster_id", "name"]
        verbose_name = "imported account"
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="account_on_cluster")]

    def __str__(self) -> str:
        return f"{self.name or '(no account)'} on {self.cluster}"


class ImportedRun(models.Model):
    """It is in the ledger once its account has a project. It stays here, so that it is imported once."""

    account = models.ForeignKey(SlurmAccount, models.PROTECT, related_name="runs")
    job = models.BigIntegerField(db_index=True, help_text="An array's id, for its tasks.")
    task = models.BigIntegerField(null=True)
    raw_id = models.BigIntegerField(null=True, db_index=True)
    user = models.CharField(max_length=254)
    tier = models.CharField(max_length=12)
    gpus = models.PositiveIntegerField()
    gpu_model = models.CharField(max_length=60)
    cpus = models.PositiveIntegerField()
    seconds = models.PositiveIntegerField()
    start = models.DateTimeField()
    end = models.DateTimeField()
    zone = models.CharField(max_length=60, help_text="That its times were read in, if they needed one.")
    node_failed = models.BooleanField(default=False)
    reservation = models.CharField(max_length=60, blank=True, help_text="As Slurm names it.")

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="account__project__tenant")

    def __str__(self) -> str:
        return str(self.job) if self.task is None else f"{self.job}_{self.task}"

    @property
    def quantity(self) -> int:
        """As in live metering, CPUs count only for a job that has no GPU."""
        return self.seconds * (self.gpus or self.cpus)


class LedgerCheck(models.Model):
    """One comparison of the ledger with a cluster's accounting."""

    class State(models.TextChoices):
        PENDING = "pending"
        AGREED = "agreed"
        DIFFERS = "differs"
        FAILED = "failed"

    DONE = (State.AGREED, State.DIFFERS)

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="+")
    month = models.DateField(null=True, blank=True, help_text="Without one: since the last check.")
    night = models.DateField(null=True, blank=True, help_text="Set when nobody asked for it.")
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    start = models.DateTimeField(null=True, blank=True)
    end = models.DateTimeField(null=True, blank=True)
    jobs = models.PositiveIntegerField("jobs compared", default=0)
    differences = models.PositiveIntegerField(default=0, help_text="That stood on the cluster afterwards.")
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-id"]
        constraints = [models.UniqueConstraint(fields=["cluster", "night"], name="one_check_a_night")]

    def __str__(self) -> str:
        return f"Check {self.pk} of {self.cluster}"


class LedgerDifference(models.Model):
    """A run for which the ledger and Slurm don't give the same."""

    class State(models.TextChoices):
        STANDING = "standing"
        RESOLVED = "resolved"
        ACCEPTED = "accepted"

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="+", db_index=False)
    source = models.CharField(max_length=150, help_text="As on its rows in the ledger.")
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    project = models.CharField(max_length=40)
    slurm_job_id = models.BigIntegerField("Slurm job")
    meter = models.CharField(max_length=30, choices=Meter)
    in_ledger = models.DecimalField("in the ledger", max_digits=24, decimal_places=6)
    in_slurm = models.DecimalField("in Slurm", max_digits=24, decimal_places=6)
    start = models.DateTimeField()
    end = models.DateTimeField()
    state = models.CharField(max_length=10, choices=State, default=State.STANDING, db_index=True)
    reason = models.TextField(blank=True, help_text="Why staff accepted it.")
    found_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["cluster", "source", "tenant", "project", "meter"], name="one_difference_a_run"
            )
        ]

    def __str__(self) -> str:
        return f"Job {self.slurm_job_id} on {self.cluster}"

    @property
    def sentence(self) -> str:
        ledger, slurm = (f"{amount:,.0f}" for amount in (self.in_ledger, self.in_slurm))
        return f"{self} has {ledger} {self.get_meter_display()} in the ledger, and {slurm} in Slurm."
