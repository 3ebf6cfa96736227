"""What the walk over all routes needs to know of machines, racks and sites."""

from dataclasses import asdict

from django.utils import timezone

from federation.hardware.records import GpuReading
from federation.models import Cluster, Machine, Rack, Site

PUBLIC = set()
SHARED_OBJECTS = {f"api:machine-{route}" for route in ("detail", "lifecycle", "command", "events")}
SHARED_OBJECTS |= {"api:rack-detail", "api:power-site-detail"}
STAFF_OBJECTS = ()
FIELDS = {"lifecycle": "repair", "operation": "on"}


def add_racked_machine(cluster, text):
    rack = Rack.objects.create(site=Site.objects.create(name=f"{text} hall of {cluster}"), name=text)
    machine = Machine.objects.create(
        cluster=cluster,
        name=f"{text} in a rack",
        rack=rack,
        position=1,
        bmc_url=f"https://{cluster}.invalid",
        bmc_seen_at=timezone.now(),
        faults=[text],
        sensors=[{"name": text, "kind": "fan", "value": None, "unit": text, "health": "ok"}],
        inventory={"model": text, "firmware": {text: text}},
        gpus=[asdict(GpuReading(index=0, model=text))],
        gpus_seen_at=timezone.now(),
        gpus_error=text,
    )
    machine.events.create(kind="log", text=text)
    machine.holds.create(holder="lifecycle", reason=text)
    return machine


def furnish(scene):
    machine = add_racked_machine(Cluster.objects.get(name="hq"), "confidential")
    return {"machines": machine.pk, "racks": machine.rack_id, "sites": machine.rack.site_id}
