"""GPUs that are held and not used: warning their holders, and taking them back."""

from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from federation.actions.sampling import is_fresh
from scheduling.actions import states
from scheduling.actions.stopping import cancel_workload
from scheduling.models import Attempt, Workload
from scheduling.models.telemetry import GpuUse, IdlePolicy, IdleSpell
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused
from tenants.locks import lock_until_commit
from tenants.tiers import Tier

IDLENESS = Actor(rule="GPUs that stay idle after a warning are reclaimed")
WARNING = Actor(rule="the holders of idle GPUs are warned")
POLICY_FIELDS = ("enabled", "threshold", "warn_minutes", "reclaim", "reclaim_minutes", "reclaim_tiers")
NOTE = "Idle GPUs: "
MAIL_AGAIN_AFTER = timedelta(days=1)
State = IdleSpell.State


@transaction.atomic
def set_idle_policy(actor: Actor, **values: Any) -> IdlePolicy:
    actor.require_staff()
    if unknown := values.keys() - set(POLICY_FIELDS):
        raise Refused(f"The idle policy has no {min(unknown)!r}. It has: {', '.join(POLICY_FIELDS)}.")
    if values.get("threshold") != values.get("threshold"):
        raise Refused("threshold has to be a number.", "threshold")
    if (tiers := values.get("reclaim_tiers")) is not None:
        if not set(tiers) <= set(Tier):
            raise Refused(f"The tiers are: {', '.join(Tier)}.", "reclaim_tiers")
        values["reclaim_tiers"] = [tier.value for tier in Tier if tier in tiers]
    lock_until_commit("idle policy")
    policy = IdlePolicy.in_force()
    if changed := audit.assign(policy, values):
        policy.save()
        audit.record(actor, "idle_policy.update", policy, None, **changed)
    return policy


def finding(spell: IdleSpell) -> str:
    which = f"{spell.idle_gpus} of its {spell.held_gpus} GPUs"
    if spell.idle_gpus == spell.held_gpus:
        which = "its GPU" if spell.held_gpus == 1 else f"its {spell.held_gpus} GPUs"
    return f"It has not used {which} since {spell.since:%-d %b, %H:%M %Z}."


def _threat(spell: IdleSpell) -> str:
    minutes = spell.reclaim_minutes
    return f" It will be cancelled if that goes on for {minutes} min after the warning." if minutes else ""


def _note(workload: Workload, text: str) -> None:
    notes = [note for note in workload.notes if not note.startswith(NOTE)] + [NOTE + text] * bool(text)
    if states.update(workload, notes=notes):
        states.announce([workload])


def _covered(attempt: Attempt, policy: IdlePolicy) -> bool:
    """What Moorage keeps, such as a replica or a notebook, has its own rule. Suspended work can't help it."""
    workload = attempt.workload
    running = attempt.state == Attempt.State.RUNNING and not (attempt.reason or attempt.aside)
    leaving = attempt.ended_at or attempt.evicted or workload.cancelled_by or workload.moving
    return policy.enabled and running and not (leaving or workload.kept or workload.project.tenant.house)


def _may_reclaim(attempt: Attempt, policy: IdlePolicy) -> bool:
    """An array's other tasks would go too, and a project pays for its reservation whether used or not."""
    workload = attempt.workload
    spared = workload.array or attempt.tasks or (attempt.reservation and not attempt.borrowing)
    return policy.reclaim and workload.counted_tier in policy.reclaim_tiers and not spared


def _close(spell: IdleSpell, state: IdleSpell.State, workload: Workload, now: datetime) -> None:
    spell.state, spell.ended_at, spell.mail_due = state, now, False
    spell.save(update_fields=["state", "ended_at", "mail_due"])
    _note(workload, f"{finding(spell)} They were reclaimed." if state == State.RECLAIMED else "")


def _warn(spell: IdleSpell, now: datetime) -> None:
    workload = spell.attempt.workload
    told = IdleSpell.objects.filter(attempt__workload=workload, mailed_at__gt=now - MAIL_AGAIN_AFTER)
    spell.mail_due = spell.reclaim_minutes is not None or not told.exists()
    spell.save()
    _note(workload, finding(spell) + _threat(spell))
    facts = {name: getattr(spell, name) for name in ("idle_gpus", "held_gpus", "reclaim_minutes")}
    audit.record(WARNING, "workload.idle", workload, workload.project.tenant, **facts)


def _found(attempt: Attempt, use: GpuUse, policy: IdlePolicy, now: datetime) -> IdleSpell | None:
    """The warning that its readings call for."""
    long_ago = use.seen_at - timedelta(minutes=policy.warn_minutes)
    idle = [gpu for gpu in use.gpus if gpu["idle_since"] and gpu["idle_since"] <= long_ago.timestamp()]
    if not idle:
        return None
    whole = use.all_idle_since is not None and use.all_idle_since <= long_ago
    count = sum(gpu["count"] for gpu in idle)
    return IdleSpell(
        attempt=attempt,
        idle_gpus=count,
        held_gpus=max(count, attempt.gpus_held),
        since=datetime.fromtimestamp(max(gpu["idle_since"] for gpu in idle), now.tzinfo),
        warned_at=now,
        reclaim_minutes=policy.reclaim_minutes if whole and _may_reclaim(attempt, policy) else None,
    )


def _judge(
    attempt: Attempt, use: GpuUse | None, spell: IdleSpell | None, policy: IdlePolicy, now: datetime
) -> None:
    workload, covered = attempt.workload, _covered(attempt, policy)
    if use and not (is_fresh(use.seen_at, settings.GPU_SECONDS, now) and use.threshold == policy.threshold):
        use = None
    found = _found(attempt, use, policy, now) if use and covered else None
    if found is None or use is None:
        if spell:
            woke = use and any((gpu["utilisation"] or 0) > policy.threshold for gpu in use.gpus)
            _close(
                spell, State.ENDED if not covered else State.WOKE if woke else State.UNKNOWN, workload, now
            )
        return
    # Notice holds only while nothing has stirred. A warning that gave none can't lead to reclaiming.
    unstirred = spell and (spell.reclaim_minutes is None or found.since <= spell.since)
    if spell is None or not unstirred or (found.reclaim_minutes is None) != (spell.reclaim_minutes is None):
        if spell:
            _close(spell, State.SUPERSEDED, workload, now)
        _warn(found, now)
    elif spell.reclaim_minutes is None:
        if (spell.idle_gpus, spell.held_gpus) != (found.idle_gpus, found.held_gpus):
            spell.idle_gpus, spell.held_gpus, spell.since = found.idle_gpus, found.held_gpus, found.since
            spell.save(update_fields=["idle_gpus", "held_gpus", "since"])
            _note(workload, finding(spell))
    elif spell.reclaim_minutes < policy.reclaim_minutes:  # notice may grow, and never shrinks
        spell.reclaim_minutes = policy.reclaim_minutes
        spell.save(update_fields=["reclaim_minutes"])
        _note(workload, finding(spell) + _threat(spell))
    elif spell.reclaim_at and spell.reclaim_at <= use.seen_at:
        _close(spell, State.RECLAIMED, workload, now)
        cancel_workload(IDLENESS, workload)


@transaction.atomic
def mind_idle_gpus() -> None:
    lock_until_commit("idle policy")
    now, policy = timezone.now(), IdlePolicy.in_force()
    spells = {spell.attempt_id: spell for spell in IdleSpell.objects.filter(ended_at=None)}
    long_idle = Q(idle_since__lte=now - timedelta(minutes=policy.warn_minutes), attempt__ended_at=None)
    suspect = long_idle & Q(attempt__workload__kept=False) if policy.enabled else Q(pk__in=[])
    uses = GpuUse.objects.filter(suspect | Q(attempt__in=list(spells))).in_bulk()
    for attempt in states.locked_attempts({*uses, *spells}) if uses or spells else ():
        _judge(attempt, uses.get(attempt.pk), spells.get(attempt.pk), policy, now)
