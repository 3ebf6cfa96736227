"""What the walk over all routes needs to know of service levels and reports."""

from decimal import Decimal

from django.utils import timezone

from billing.actions.levels import add_level
from billing.models.levels import Outage, Wait

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ()
FIELDS = {"contract": "C-1", "indicator": "endpoint_availability", "objective": "99", "percent": "80"}


def add_level_with_events(staff, customer, workload, text):
    now = timezone.now()
    Outage.objects.create(contract=customer.contract, cluster="hq", gpu_model=text, gpus=1, since=now)
    Wait.objects.create(tenant=customer.tenant, workload=workload, gpu_model=text, since=now)
    return add_level(staff, customer.contract, "endpoint_availability", objective=Decimal(99))


def furnish(scene):
    level = add_level_with_events(scene.world.staff, scene.victim, scene.workload, "confidential")
    return {"service-levels": level.pk}
