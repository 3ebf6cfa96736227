from django.core.validators import RegexValidator
from django.db import models

from federation.models.clusters import Cluster


class LoginCredential(models.Model):
    """With it, a cluster's login nodes fetch public keys, and do nothing else. Only a hash is kept."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    host = models.CharField(
        max_length=253,
        blank=True,
        validators=[RegexValidator(r"\A[A-Za-z0-9][A-Za-z0-9.:-]*\Z", "Use a host's name or address.")],
        help_text="What members give to ssh to reach these nodes. The portal shows it to them.",
    )
    digest = models.CharField(max_length=64, unique=True, editable=False)
    hint = models.CharField(max_length=8, editable=False, help_text="Its first characters.")
    created_at = models.DateTimeField(auto_now_add=True)
    last_used_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.hint}… of {self.cluster}"
