"""A machine's way from being discovered to being retired."""

from django.db import transaction
from django.db.models import Exists, OuterRef

from federation.actions.holds import hold_node, release_node
from federation.models import Cluster, Machine, MachineEvent, Node
from federation.signals import machines_changed
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused

Lifecycle = Machine.Lifecycle
FOUND = Actor(rule="a node that Slurm has is in service")
HOLDER = "lifecycle"


@transaction.atomic
def set_lifecycle(actor: Actor, machine: Machine, lifecycle: str, reason: str) -> bool:
    """Its node is drained in every stage but the first and that of service. Returns whether it changed."""
    actor.require_staff()
    if lifecycle not in Lifecycle.values:
        raise Refused(
            f"There is no stage {lifecycle[:40]!r}. Use {', '.join(Lifecycle.values)}.", "lifecycle"
        )
    was = Machine.objects.select_for_update(no_key=True).get(pk=machine.pk).lifecycle
    machine.lifecycle = lifecycle
    if was == lifecycle:
        return False
    machine.save(update_fields=["lifecycle"])
    text = f"{Lifecycle(lifecycle).label}: {reason}" if reason else Lifecycle(lifecycle).label
    machine.events.create(kind=MachineEvent.Kind.LIFECYCLE, text=text, actor=str(actor))
    audit.record(actor, "machine.lifecycle", machine, None, was=was, now=lifecycle, reason=reason)
    if lifecycle in (Lifecycle.DISCOVERED, Lifecycle.IN_SERVICE):
        release_node(machine, HOLDER)
    else:
        hold_node(machine, HOLDER, text)
    machines_changed.send(Machine, cluster=machine.cluster)
    return True


@transaction.atomic
def enlist_nodes() -> None:
    """Every node has a machine, and one that was only discovered enters service when Slurm has its node."""
    alike = {"cluster": OuterRef("cluster"), "name": OuterRef("name")}
    new = Node.objects.filter(~Exists(Machine.objects.filter(**alike)), cluster__in=Cluster.objects.all())
    machines = [
        Machine(cluster_id=cluster, name=name) for cluster, name in new.values_list("cluster", "name")
    ]
    Machine.objects.bulk_create(machines, batch_size=500, ignore_conflicts=True)
    arrived = Machine.objects.filter(Exists(Node.objects.filter(**alike)), lifecycle=Lifecycle.DISCOVERED)
    if ids := list(arrived.values_list("pk", flat=True)):
        Machine.objects.filter(pk__in=ids).update(lifecycle=Lifecycle.IN_SERVICE)
        told = {"kind": MachineEvent.Kind.LIFECYCLE, "text": "In service", "actor": str(FOUND)}
        MachineEvent.objects.bulk_create((MachineEvent(machine_id=pk, **told) for pk in ids), batch_size=500)
