from django.db import models


class Site(models.Model):
    """A room or a building, with one supply of power."""

    name = models.CharField(max_length=60, unique=True)
    budget_watts = models.PositiveIntegerField("power budget (W)", null=True, blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Rack(models.Model):
    site = models.ForeignKey(Site, models.PROTECT, related_name="racks")
    name = models.CharField(max_length=60)
    units = models.PositiveSmallIntegerField(default=42)
    budget_watts = models.PositiveIntegerField("power budget (W)", null=True, blank=True)

    class Meta:
        ordering = ["site__name", "name"]
        constraints = [models.UniqueConstraint(fields=["site", "name"], name="rack_name_in_site")]

    def __str__(self) -> str:
        return self.name
