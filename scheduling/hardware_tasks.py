"""Celery's doors to the hardware. As in `scheduling.tasks`, a message carries no authority."""

from celery import shared_task
from django_scopes import scopes_disabled

from federation.actions.holds import mend_holds
from federation.actions.lifecycle import enlist_nodes
from scheduling import queues
from scheduling.actions.covering import check_cover
from scheduling.actions.deploying import fail_silent_deployments
from scheduling.actions.emergencies import tend_emergencies
from scheduling.actions.energy import book_energy
from scheduling.actions.idling import mind_idle_gpus
from scheduling.actions.parking import park_nodes
from scheduling.actions.remedying import advance_incidents
from scheduling.actions.signalling import read_signals
from scheduling.gpu_tasks import thin_history, wake_gpu_sweeps
from scheduling.site.polling import wake_bmc_sweeps
from scheduling.tasks import each_alone
from tenants.locks import try_lock

DUTIES = (
    wake_bmc_sweeps,
    tend_emergencies,
    enlist_nodes,
    fail_silent_deployments,
    read_signals,
    advance_incidents,
    park_nodes,
    mend_holds,
    check_cover,
    wake_gpu_sweeps,
    book_energy,
    mind_idle_gpus,
    thin_history,
)


@shared_task(name=queues.TICK_HARDWARE)
@scopes_disabled()
def tick_hardware() -> None:
    with try_lock("the hardware") as held:
        if held:
            each_alone(DUTIES)
