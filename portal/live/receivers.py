from functools import partial

from django.db import transaction
from django.dispatch import receiver

from federation.signals import fleet_changed, machines_changed
from inference.signals import endpoints_changed
from portal.live.publishing import FLEET, MACHINES, SHARED_MODELS, publish, tenant_group
from scheduling.signals import workloads_changed
from tenants.models import Tenant
from tenants.signals import terms_changed


def _after_commit(groups: set[str]) -> None:
    transaction.on_commit(partial(publish, groups))


@receiver(workloads_changed)
def show_workloads(tenant_ids: set[int], **_: object) -> None:
    _after_commit(set(map(tenant_group, tenant_ids)))


@receiver(endpoints_changed)
def show_endpoints(tenant_ids: set[int] | None, **_: object) -> None:
    _after_commit({SHARED_MODELS} if tenant_ids is None else set(map(tenant_group, tenant_ids)))


@receiver(fleet_changed)
def show_fleet(**_: object) -> None:
    _after_commit({FLEET})


@receiver(machines_changed)
def show_machines(**_: object) -> None:
    _after_commit({MACHINES})


@receiver(terms_changed)
def show_terms(tenant: Tenant | None, **_: object) -> None:
    """This is also what closes a removed member's socket at once."""
    _after_commit({tenant_group(tenant.pk) if tenant else FLEET})
