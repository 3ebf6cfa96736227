from typing import ClassVar, Self

from django.db import models
from django_scopes import ScopedManager

from federation.models.clusters import Cluster
from tenants.models import Tenant, User


class Overlay(models.Model):
    """A cluster's Kubernetes, as its site worker last saw it. It exists while the access file names one."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="overlay")
    server = models.CharField(max_length=300, blank=True, help_text="Where members' kubectl connects.")
    version = models.CharField(max_length=60, blank=True)
    nodes = models.JSONField(default=list, help_text="Slurm's nodes that are ready in Kubernetes too.")
    seen_at = models.DateTimeField(null=True, blank=True)
    problem = models.TextField(blank=True, help_text="While there is one, no node is lent.")
    remarks = models.JSONField(default=list, help_text="What stands in the way of single projects.")

    class Meta:
        ordering = ["cluster_id"]
        verbose_name = "Kubernetes overlay"

    def __str__(self) -> str:
        return f"Kubernetes on {self.cluster}"

    @property
    def working(self) -> bool:
        return self.seen_at is not None and not self.problem


class KubeconfigOrder(models.Model):
    """A member's request for a kubeconfig. It lasts only while the web process waits for the site worker."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    hours = models.PositiveIntegerField()
    sealed = models.TextField(blank=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    problem = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")

    def __str__(self) -> str:
        return f"Kubeconfig for {self.user} on {self.cluster}"
