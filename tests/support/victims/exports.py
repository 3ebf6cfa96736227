"""What the walk over all routes needs to know of scheduled exports."""

from datetime import date

from billing.models.exports import ExportSchedule

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ("api:export-schedule-",)
FIELDS = {"every": "day"}


def add_failing_schedule(tenant, text):
    return ExportSchedule.objects.create(
        name=f"{tenant.slug}-daily", every="day", tenant=tenant, next_day=date(2080, 1, 1), error=text
    )


def furnish(scene):
    return {"export-schedules": add_failing_schedule(scene.victim.tenant, "confidential").pk}
