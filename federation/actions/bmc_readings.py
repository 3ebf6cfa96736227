"""Keeping what a machine's BMC said, or that it said nothing."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from federation.hardware.bmc import LogEntry, Reading
from federation.models import Machine, MachineEvent

KEPT_ENTRIES = 1000  # more than one reading holds, or pruned ones would come back
LONGEST_PAUSE = 10  # polls
UNDATED = datetime.fromtimestamp(0, UTC)
CLOCK_SLACK = timedelta(minutes=1)


def _columns(reading: Reading) -> dict[str, object]:
    columns: dict[str, object] = {
        "power": reading.power.value,
        "health": reading.health.value,
        "faults": list(reading.faults),
        "watts": reading.watts,
        "celsius": reading.celsius,
        "cap_watts": reading.cap_watts,
        "sensors": [asdict(sensor) for sensor in reading.sensors],
    }
    if reading.inventory:
        columns["inventory"] = asdict(reading.inventory) | {"gpus": [asdict(gpu) for gpu in reading.gpus]}
    return columns


def _when(entry: LogEntry, now: datetime) -> datetime:
    """Its own time, unless that can't be true. Health rules act only on recent entries."""
    if entry.after and (entry.at is None or entry.at < entry.after - CLOCK_SLACK):
        return now
    return min(entry.at or UNDATED, now)


def _keep_log(machine: Machine, log: Sequence[LogEntry]) -> None:
    kept = MachineEvent.objects.filter(machine=machine, kind=MachineEvent.Kind.LOG)
    known, now = set(kept.values_list("key", flat=True)), timezone.now()
    new = [
        MachineEvent(
            machine=machine,
            kind=MachineEvent.Kind.LOG,
            key=entry.key,
            at=_when(entry, now),
            severity=entry.severity.value,
            text=entry.text,
        )
        for entry in log
        if entry.key not in known
    ]
    MachineEvent.objects.bulk_create(new, ignore_conflicts=True)
    if (extra := len(known) + len(new) - KEPT_ENTRIES) > 0:
        gone = kept.exclude(key__in=[entry.key for entry in log]).order_by("id")
        kept.filter(pk__in=gone.values("pk")[:extra]).delete()


def _update(machine: Machine, began: datetime, **columns: object) -> bool:
    """Unless it has another BMC by now, or a later reading."""
    later = Q(bmc_seen_at__gt=began)
    return bool(Machine.objects.filter(~later, pk=machine.pk, bmc_url=machine.bmc_url).update(**columns))


@transaction.atomic
def record_reading(machine: Machine, began: datetime, reading: Reading) -> None:
    answered = {"bmc_seen_at": began, "bmc_error": "", "bmc_failures": 0, "emulated": reading.emulated}
    if _update(machine, began, **answered, **_columns(reading)) and reading.log:
        _keep_log(machine, reading.log)


@transaction.atomic
def record_failure(machine: Machine, began: datetime, why: str) -> None:
    failures = machine.bmc_failures + 1
    if _update(machine, began, bmc_error=why, bmc_failures=failures, **_columns(Reading())):
        pause = settings.BMC_SECONDS * min(2 ** min(failures - 1, 10), LONGEST_PAUSE)
        # Unless a poll has been asked for meanwhile.
        waiting = Machine.objects.filter(pk=machine.pk, bmc_due_at__isnull=False)
        waiting.update(bmc_due_at=timezone.now() + timedelta(seconds=pause))


def forget_unpolled(machines: QuerySet[Machine]) -> bool:
    """What a BMC that is no longer asked once said isn't known to hold."""
    stale = machines.filter(Q(bmc_due_at__isnull=False) | (~Q(bmc_url="") & ~Q(power=Reading().power)))
    return bool(stale.update(bmc_due_at=None, bmc_error="", bmc_failures=0, **_columns(Reading())))
