"""Putting the sandbox's nodes in racks, with their emulated BMCs."""

from django.db import transaction
from django.db.models.functions import Least

from federation.actions.lifecycle import enlist_nodes
from federation.models import Machine, Rack, Site
from portal.sandbox import fleet
from portal.sandbox.bmc.readings import idle_watts, most_watts
from portal.sandbox.bmc.service import SECRET
from scheduling.models import HealthRule

HEIGHT, UNITS, NODES_PER_RACK = 4, 20, 4
RACK_WATTS = 40_000
LASTING_SECONDS, QUIET_SECONDS = 5, 15
# The usual check would ask this machine's own nvidia-smi, if it has one.
CHECK = 'echo "Placeholder GPUs: $CUDA_VISIBLE_DEVICES"; [ -n "$CUDA_VISIBLE_DEVICES" ]'


@transaction.atomic
def seed_hardware(url: str) -> None:
    """Once, so that what someone has changed stays so. The emulator's port may differ on each start."""
    enlist_nodes()
    first = not Machine.objects.exclude(bmc_secret="").exists()
    if first:
        HealthRule.objects.update(
            lasting_seconds=Least("lasting_seconds", LASTING_SECONDS),
            quiet_seconds=QUIET_SECONDS,
            check_script=CHECK,
        )
    for cluster in fleet.SITES:
        for number, node in enumerate(cluster.nodes):
            machine = Machine.objects.filter(cluster__name=cluster.name, name=node.name)
            if first:
                row, slot = divmod(number, NODES_PER_RACK)
                machine.update(
                    rack=_rack(cluster, row),
                    position=1 + slot * HEIGHT,
                    height=HEIGHT,
                    idle_watts=idle_watts(node),
                    most_watts=most_watts(node),
                    bmc_secret=SECRET,
                )
            machine.filter(bmc_secret=SECRET).update(
                bmc_url=f"{url}/redfish/v1/Systems/{node.name}",
                metrics_url=f"{url}/metrics/{node.name}",
                bmc_due_at=None,
            )


def _rack(cluster: fleet.Site, row: int) -> Rack:
    budget = RACK_WATTS * len(cluster.nodes) // NODES_PER_RACK
    site, _ = Site.objects.get_or_create(name=cluster.name, defaults={"budget_watts": budget})
    sizes = {"units": UNITS, "budget_watts": RACK_WATTS}
    return Rack.objects.get_or_create(site=site, name=f"A{row + 1}", defaults=sizes)[0]
