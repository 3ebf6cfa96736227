"""Racks with budgets, and the parts of site workers and BMCs for a fleet that exists only as rows."""

from django.utils import timezone

from federation.actions.holds import change_for, wanted_reasons
from federation.models import BmcOperation, Cluster, Machine, Node, Rack, Site
from scheduling.actions.emergencies import tend_emergencies
from scheduling.actions.parking import park_nodes
from scheduling.actions.placing import place_waiting
from scheduling.reading.power import note_listing
from tenants.models import ChangeRequest

WITH_A_BMC = {"bmc_url": "https://bmc.invalid", "power": "on"}


def rack_of(site, names, budget=None, **fields):
    """Its machines idle at 1 kW and peak at 7 kW."""
    rack = Rack.objects.create(site=Site.objects.create(name=site), name="r1", budget_watts=budget)
    for node in Node.objects.filter(name__in=names):
        values = {"rack": rack, "lifecycle": "in_service", "idle_watts": 1000, "most_watts": 7000} | fields
        Machine.objects.update_or_create(cluster=node.cluster, name=node.name, defaults=values)
    return rack


def _drain():
    for cluster in Cluster.objects.all():
        wanted = wanted_reasons(cluster)
        for node in cluster.nodes.all():
            if (reason := change_for(node.state, node.reason, wanted.get(node.name, ""))) is not None:
                Node.objects.filter(pk=node.pk).update(state="draining" if reason else "up", reason=reason)
        note_listing(cluster, timezone.now())
    ChangeRequest.objects.filter(kind="nodes").update(state="applied")


def _obey(refusing):
    for operation in BmcOperation.objects.filter(request__state="approved").order_by("pk"):
        state = "failed" if operation.machine.name in refusing else "applied"
        ChangeRequest.objects.filter(pk=operation.request_id).update(state=state, finished_at=timezone.now())
        effect = {
            "cap": {"cap_watts": int(operation.argument or 0) or None},
            "on": {"power": "on"},
            "shut_down": {"power": "off"},
        }[operation.action]
        if state == "applied":
            Machine.objects.filter(pk=operation.machine_id).update(**effect)
    Machine.objects.exclude(bmc_url="").update(bmc_seen_at=timezone.now())


def turn(times=1, *, refusing=(), slurm=True):
    for _ in range(times):
        _obey(refusing)
        tend_emergencies()
        park_nodes()
        if slurm:
            _drain()
        place_waiting()


def drained():
    return sorted(Node.objects.exclude(state="up").values_list("name", flat=True))


def commands():
    return list(BmcOperation.objects.order_by("pk").values_list("machine__name", "action", "argument"))
