from django.db import models


class Restoration(models.Model):
    """The database was put back to an earlier moment. The clusters and the tenants' invoices were not."""

    taken_at = models.DateTimeField(help_text="The last moment that the restored data knows of.")
    restored_at = models.DateTimeField()
    numbers_confirmed_at = models.DateTimeField(null=True, help_text="Until then, no invoice is issued.")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"the backup of {self.taken_at:%Y-%m-%d %H:%M} UTC"
