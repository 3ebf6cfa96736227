import secrets

from django.db import models


def _new_identity() -> str:
    return secrets.token_hex(16)


class Installation(models.Model):
    """How other federations know this one, at whatever address. There is one row at most."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)
    identity = models.CharField(max_length=32, default=_new_identity, editable=False)

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_installation")]

    def __str__(self) -> str:
        return self.identity
