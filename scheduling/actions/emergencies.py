"""Emergencies of power. Each turn works from the rows alone, so any worker can take it up."""

import secrets
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.holds import set_holds
from federation.actions.operations import MOST_WATTS, request_operation
from federation.hardware.records import Power
from federation.models import BmcOperation, Cluster, Machine, NodeHold, Site
from scheduling import queues
from scheduling.actions.evicting import evict
from scheduling.models.power import Emergency, PowerCap, PowerSignal
from scheduling.power.shedding import Sheddable, shed
from scheduling.reading.fleet import Fleet
from scheduling.reading.power import Plant, Seen
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import write_to_staff
from tenants.errors import Conflict, validate_fields
from tenants.locks import lock_until_commit
from tenants.models import ChangeRequest
from tenants.sealing import digest_of

LOCK = "emergencies of power"
SHEDDING = Actor(rule="a site sheds load in a power emergency")
RESTORING = Actor(rule="caps are put back when a power emergency is over")
STOPPED = "It was stopped in a power emergency."
TO_TAKE_EFFECT = timedelta(seconds=60)  # beyond the grace time
RETRY = timedelta(minutes=2)
State = ChangeRequest.State


@transaction.atomic
def issue_signal(actor: Actor, site: Site) -> tuple[PowerSignal, str]:
    """Returns the secret too, which can't be had again. An earlier one stops working."""
    actor.require_staff()
    secret = f"mp_{secrets.token_urlsafe(32)}"
    values = {"digest": digest_of(secret), "hint": secret[:8], "created_at": timezone.now()}
    signal, _ = PowerSignal.objects.update_or_create(site=site, defaults=values)
    audit.record(actor, "power.secret", site, None)
    return signal, secret


@transaction.atomic
def revoke_signal(actor: Actor, site: Site) -> None:
    actor.require_staff()
    if PowerSignal.objects.filter(site=site).delete()[0]:
        audit.record(actor, "power.secret_revoked", site, None)


def site_signalled_by(secret: str) -> Site | None:
    return Site.objects.filter(signal__digest=digest_of(secret)).first()


def signal_of_site(site: Site) -> Actor:
    return Actor(rule=f"the power signal of {site}")


def emergency_at(site: Site) -> Emergency | None:
    return Emergency.objects.filter(site=site, cleared_at=None).first()


def _hold_starts() -> None:
    sites = Emergency.objects.filter(cleared_at=None).values("site")
    machines = Machine.objects.filter(rack__site__in=sites, cluster__in=Cluster.objects.all())
    reasons = {pk: f"emergency at {site}" for pk, site in machines.values_list("pk", "rack__site__name")}
    set_holds(NodeHold.EMERGENCY, reasons)


def _tell(actor: Actor, event: str, emergency: Emergency, subject: str, body: str) -> None:
    details = {"emergency": emergency.pk, "target_watts": emergency.target_watts, "reason": emergency.reason}
    audit.record(actor, f"power.{event}", emergency.site, None, **details)
    write_to_staff(subject, body)
    queues.wake(queues.SEND_MAIL, queues.CONTROL)


@transaction.atomic
def declare_emergency(
    actor: Actor, site: Site, target_watts: int | None = None, reason: str = ""
) -> Emergency:
    """Again, it changes only the target. The signal can't ease what staff have declared."""
    actor.require_staff()
    lock_until_commit(LOCK)
    asked = Emergency(site=site, target_watts=target_watts, reason=reason, declared_by=str(actor))
    validate_fields(asked, ["target_watts", "reason"])
    emergency = emergency_at(site) or asked
    eases = (target_watts or 0) > (emergency.target_watts or 0)
    overruled = emergency.by_staff and not actor.user and eases
    news = emergency is asked or (emergency.target_watts != target_watts and not overruled)
    emergency.by_staff |= actor.user is not None
    if news:
        emergency.target_watts, emergency.acted_at = target_watts, None
        emergency.note = "New starts are being held."
    emergency.save()
    _hold_starts()
    if news:
        count = Machine.objects.filter(rack__site=site).count()
        aim = f"until the site draws {target_watts:,} W" if target_watts else "as far as it may be"
        body = (
            f"Declared by {actor}. {reason}\n\nNothing new starts on the {count:,} machines in its racks, "
            f"and load is shed {aim}. Guaranteed work stays."
        )
        _tell(actor, "emergency", emergency, str(emergency), body)
        queues.wake(queues.TICK_HARDWARE, queues.CONTROL)
    return emergency


@transaction.atomic
def clear_emergency(actor: Actor, site: Site) -> None:
    actor.require_staff()
    lock_until_commit(LOCK)
    if (emergency := emergency_at(site)) is None:
        return
    if emergency.by_staff and not actor.user:
        raise Conflict(f"Staff declared the emergency at {site}, so only staff can clear it.")
    emergency.cleared_at, emergency.cleared_by, emergency.note = timezone.now(), str(actor), "It is over."
    emergency.save()
    _hold_starts()
    body = f"Cleared by {actor}. Nodes are resumed, earlier caps are put back, and stopped work runs again."
    _tell(actor, "cleared", emergency, f"The power emergency at {site} is over", body)
    queues.wake(queues.TICK_HARDWARE, queues.CONTROL)


def _speaks_redfish(machine: Machine) -> bool:
    return machine.bmc_url.lower().startswith("http")


def _sheddable(plant: Plant, seen: Seen, ours: PowerCap | None, since: datetime | None) -> Sheddable:
    machine, (idle, most, used, _) = seen.machine, plant.draw(seen)
    current = seen.heard and machine.bmc_seen_at and (since is None or machine.bmc_seen_at > since)
    refused = bool(ours and ours.operation and ours.operation.request.state == State.FAILED)
    in_force = ours and ours.emergency and not ours.emergency.cleared_at
    # Without a reading, its earlier cap isn't known, and couldn't be put back.
    redfish = seen.heard and machine.power == Power.ON and _speaks_redfish(machine)
    return Sheddable(
        key=seen.key,
        idle=idle,
        most=most,
        used=used,
        reading=machine.watts if current else None,
        cap=ours.watts
        if ours and in_force and not refused
        else ours.earlier_watts
        if ours
        else machine.cap_watts,
        cappable=redfish and not (refused and in_force) and not machine.cluster.observed,
    )


def _is_settling(emergency: Emergency, plant: Plant, caps: list[PowerCap]) -> bool:
    """Until what was shed shows in the readings, more would be shed for the same watts."""
    now = plant.fleet.now
    if emergency.acted_at is None or emergency.unsettled_at is None:
        return False
    grace = timedelta(seconds=max(times.grace_seconds for times in plant.fleet.times.values()))
    leaving = any(plant.attempts[load.id].evicted == STOPPED for load in plant.loads)
    asking = any(cap.operation and cap.operation.request.state in ChangeRequest.OPEN for cap in caps)
    age = now - emergency.acted_at
    if (leaving and age < grace + TO_TAKE_EFFECT) or (asking and age < TO_TAKE_EFFECT):
        emergency.unsettled_at = now
        return True
    seen = [s.machine.bmc_seen_at for s in plant.machines.values() if s.heard and s.machine.bmc_seen_at]
    patience = timedelta(seconds=2 * settings.BMC_SECONDS)
    return min(seen, default=now) <= emergency.unsettled_at and now < emergency.unsettled_at + patience


def _shed(emergency: Emergency) -> None:
    plant = Plant(Fleet(timezone.now()), Q(rack__site=emergency.site_id))
    rows = PowerCap.objects.filter(machine__rack__site=emergency.site_id)
    caps = {cap.machine_id: cap for cap in rows.select_related("operation__request", "emergency")}
    if not _is_settling(emergency, plant, list(caps.values())):
        machines = [
            _sheddable(plant, seen, caps.get(seen.machine.pk), emergency.unsettled_at)
            for seen in plant.machines.values()
            if seen.draws and (seen.node or seen.heard or seen.machine.lifecycle != Machine.Lifecycle.RETIRED)
        ]
        plan = shed(machines, plant.loads, emergency.target_watts)
        evict(SHEDDING, {pk: plant.attempts[pk].gpus_held for pk in plan.stop}, STOPPED)
        for key, watts in plan.caps.items():
            machine = plant.machines[key].machine
            cap = caps.get(machine.pk) or PowerCap(machine=machine, earlier_watts=machine.cap_watts)
            cap.emergency, cap.watts = emergency, min(max(watts, 1), MOST_WATTS)
            cap.save()
        if plan.stop or plan.caps:
            emergency.acted_at = emergency.unsettled_at = plant.fleet.now
        elif emergency.target_watts and plan.watts > emergency.target_watts and plan.reason != emergency.note:
            body = f"It draws about {plan.watts:,.0f} W, against {emergency.target_watts:,} W. {plan.reason}"
            _tell(
                SHEDDING, "target_missed", emergency, f"{emergency.site} is over its emergency target", body
            )
        emergency.watts, emergency.note = round(plan.watts), plan.reason
    emergency.save()


def _write_cap(cap: PowerCap, now: datetime) -> None:
    """One command at a time for a machine, so that a late cap can't follow its own undoing."""
    over = cap.emergency is None or cap.emergency.cleared_at is not None
    # Some BMCs report a huge limit where they have none.
    watts = min((cap.earlier_watts if over else cap.watts) or 0, MOST_WATTS)
    wanted, last = str(watts or ""), cap.operation
    if not _speaks_redfish(cap.machine) or (over and last is None):
        cap.delete()
        return
    if last and last.request.state in ChangeRequest.OPEN:
        return
    if last and last.argument == wanted:
        finished, seen = last.request.finished_at or now, cap.machine.bmc_seen_at
        if last.request.state == State.APPLIED:
            # Until a later reading, the next emergency would take this one's cap for the earlier one.
            if over and seen and seen > finished:
                cap.delete()
            return
        if over and seen and seen > finished and cap.machine.cap_watts == cap.earlier_watts:
            cap.delete()  # it never took the cap
            return
        if not over or now < finished + RETRY:
            return
    actor, action = RESTORING if over else SHEDDING, BmcOperation.Action.CAP
    why = "The power emergency is over" if over else str(cap.emergency)
    cap.operation = request_operation(actor, cap.machine, action, wanted, reason=why, rule=actor.rule)
    cap.save()


@transaction.atomic
@scopes_disabled()
def tend_emergencies() -> None:
    lock_until_commit(LOCK)
    _hold_starts()
    for emergency in Emergency.objects.filter(cleared_at=None).select_related("site"):
        _shed(emergency)
    caps = PowerCap.objects.select_related("emergency__site", "machine__cluster", "operation__request")
    for cap in caps.order_by("machine__name"):
        _write_cap(cap, timezone.now())
