from django.db import models


class HoldingMark(models.Model):
    """How far the ledger has a reservation, or a project's folder."""

    source = models.CharField(primary_key=True, max_length=150, help_text="As on its rows in the ledger.")
    until = models.DateTimeField()
    size = models.PositiveBigIntegerField(default=0, help_text="The bytes that a folder held then.")

    def __str__(self) -> str:
        return self.source
