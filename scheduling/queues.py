"""Waking workers. A message only saves time: the tick finds every row that waits."""

import logging
from functools import partial

from celery import current_app
from django.db import transaction
from kombu.exceptions import OperationalError
from redis import RedisError

log = logging.getLogger(__name__)

CONTROL = "control"
WAKE_EXPIRES_SECONDS = 60

APPLY_REQUESTS = "scheduling.apply_requests"
ATTEND_MOVES = "scheduling.attend_moves"
CONFIRM_SHARES = "scheduling.confirm_shares"
INSPECT_POLICY = "scheduling.inspect_policy"
ISSUE_KUBECONFIG = "scheduling.issue_kubeconfig"
MEASURE_LINKS = "scheduling.measure_links"
PLACE = "scheduling.place"
READ_OUTPUT = "scheduling.read_output"
RUN_FILE_ERRAND = "scheduling.run_file_errand"
SEND_MAIL = "scheduling.send_mail"
SWEEP_BMCS = "scheduling.sweep_bmcs"
SWEEP_GPUS = "scheduling.sweep_gpus"
TEND_FOLDERS = "scheduling.tend_folders"
TEND_OVERLAY = "scheduling.tend_overlay"
TICK = "scheduling.tick"
TICK_HARDWARE = "scheduling.tick_hardware"
TICK_FILES = "scheduling.tick_files"
TICK_OVERLAYS = "scheduling.tick_overlays"
WATCH_CLUSTER = "scheduling.watch_cluster"


def site(cluster: str) -> str:
    """Each cluster has a queue of its own, so that a dead one delays no other."""
    return f"site.{cluster}"


def send(task: str, queue: str, arguments: tuple[object, ...], expires: float) -> bool:
    try:
        current_app.send_task(task, arguments, queue=queue, expires=expires, retry=False, ignore_result=True)
    except (OperationalError, RedisError) as error:
        log.warning("Redis did not take %s: %s", task, error)
        return False
    return True


def wake(task: str, queue: str, *arguments: object) -> None:
    """Once the transaction has committed."""
    transaction.on_commit(partial(send, task, queue, arguments, WAKE_EXPIRES_SECONDS))
