"""Celery's doors for accounts, folders and files. Like the others, they serve every tenant."""

import logging
from collections.abc import Callable
from functools import partial

from celery import shared_task
from django.conf import settings
from django.core.cache import cache
from django_scopes import scopes_disabled

from federation.actions.folders import add_missing_folders, usable_folders
from federation.actions.unix_ids import allocate_accounts, allocate_groups
from federation.credentials import connect
from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from scheduling import queues
from scheduling.files.uploading import forget_old_uploads
from scheduling.site import errands, folders
from scheduling.site.watching import due
from scheduling.tasks import THOROUGH_SECONDS, each_alone
from tenants.actions.ssh_keys import drop_keys_of_leavers
from tenants.locks import try_lock

log = logging.getLogger(__name__)

DUTIES = (allocate_accounts, add_missing_folders, allocate_groups, drop_keys_of_leavers, forget_old_uploads)


def _wake_site_workers() -> None:
    new = set(usable_folders().filter(ready=False, problem="").values_list("volume__clusters", flat=True))
    for cluster in Cluster.objects.filter(state=Cluster.State.ONLINE, kind=Cluster.Kind.SLURM):
        if due("folders", cluster, settings.RECONCILE_SECONDS) or cluster.pk in new:
            queues.send(
                queues.TEND_FOLDERS, queues.site(cluster.name), (cluster.name,), settings.RECONCILE_SECONDS
            )


@shared_task(name=queues.TICK_FILES)
@scopes_disabled()
def tick() -> None:
    if cache.add("due:files", True, THOROUGH_SECONDS):
        each_alone((*DUTIES, _wake_site_workers))


def _alone(lane: str, cluster: Cluster, *duties: Callable[[Cluster, Slurm], None]) -> None:
    def attempt(duty: Callable[[Cluster, Slurm], None]) -> None:
        try:
            duty(cluster, connect(cluster))
        except SlurmError as error:
            log.warning("The folders on %s have to wait: %s", cluster, error)

    with try_lock(f"{lane} on {cluster.name}") as held:
        if held:
            each_alone(partial(attempt, duty) for duty in duties)


@shared_task(name=queues.TEND_FOLDERS)
@scopes_disabled()
def tend_folders(cluster: str) -> None:
    """In two lanes, so that a new project's folder doesn't wait for an old one's to be measured."""
    if (member := Cluster.objects.filter(name=cluster).first()) and not member.observed:
        making = partial(_alone, "making folders", member, folders.set_up_folders)
        measuring = partial(
            _alone, "measuring folders", member, folders.measure_folders, errands.clear_idle_uploads
        )
        each_alone((making, measuring))


@shared_task(name=queues.RUN_FILE_ERRAND)
@scopes_disabled()
def run_file_errand(message: str) -> None:
    errands.run_errand(message)
