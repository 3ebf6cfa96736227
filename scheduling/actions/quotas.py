"""Setting quotas and overriding them, counting their use, and warning when it runs high."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from federation.actions.clusters import find_cluster
from federation.catalogue import recognise
from scheduling.actions.policy import refresh_policy
from scheduling.actions.sharing import SHARES_LOCK
from scheduling.models import Period, Quota, QuotaOverride, QuotaWarning
from scheduling.reading.caps import Caps
from scheduling.reading.fleet import Fleet
from scheduling.reading.terms import allowed, gpus_allowed, quotas_at
from scheduling.signals import workloads_changed
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import announce
from tenants.errors import NotFound, Refused
from tenants.ledger import totals_between
from tenants.locks import lock_until_commit
from tenants.models import Affiliation, Institution, Meter, Project, Tenant, UsageRow

COUNTING = Actor(rule="quotas are counted regularly")
WARN_AT = (100, 80)
LONGEST_OVERRIDE = timedelta(days=366)
MOST_SECONDS_BETWEEN_COUNTS = 60
PLACES = Decimal("0.0001")


def visible_quotas(actor: Actor) -> QuerySet[Quota]:
    """Those that count the actor's work or projects, or with a view of the bills, all of the tenant's."""
    quotas = quotas_at(timezone.now())
    if actor.is_staff or actor.can("view_billing", actor.member_of):
        return quotas
    own = Affiliation.objects.filter(user=actor.user).values("institution")
    return quotas.filter(
        Q(project__in=actor.projects()) | Q(institution__in=own) | Q(project=None, institution=None)
    )


def amount_of(gpus: int | None = None, gpu_hours: Decimal | None = None, per: str = "") -> Decimal | int:
    if gpus is not None and gpu_hours is None and not per:
        return gpus
    if gpu_hours is not None and per and gpus is None:
        return gpu_hours
    raise Refused(
        "A quota has either `gpus`, which are at once, or `gpu_hours` and the period that they are `per`."
    )


def _assign_amount(row: Quota | QuotaOverride, per: str, amount: Decimal | int) -> dict[str, list[str]]:
    changed = audit.assign(row, {"amount": Decimal(amount)})
    if not per and row.amount % 1:
        raise Refused(f"GPUs at once are a whole number, and not {amount}.", "amount")
    return changed


def draft_quota(fleet: Fleet, amount: Decimal | int, per: str, gpu_model: str) -> Quota:
    """One that is valid, but has no holder and isn't saved."""
    quota = Quota()
    if per not in ("", *Period.values):
        raise Refused(f"There is no period {per[:40]!r}. The periods are: {', '.join(Period.values)}.", "per")
    audit.assign(quota, {"per": per, "gpu_model": gpu_model.lower()})
    if quota.gpu_model and not (recognise(quota.gpu_model) or fleet.aliases(quota.gpu_model)):
        models = ", ".join(sorted({pool.place.gpu_model for pool in fleet.pools} - {""}))
        raise Refused(f"No cluster has {quota.gpu_model} GPUs. The models are: {models}.", "gpu_model")
    _assign_amount(quota, per, amount)
    return quota


@transaction.atomic
def set_quota(
    actor: Actor,
    holder: Tenant | Project | Institution,
    amount: Decimal | int,
    *,
    per: str = "",
    cluster: str = "",
    gpu_model: str = "",
) -> tuple[Quota, bool]:
    """GPUs at once or, with `per`, GPU-hours. A holder has one of each kind. Returns whether it changed."""
    actor.require_staff()
    lock_until_commit(SHARES_LOCK)
    tenant = holder if isinstance(holder, Tenant) else holder.tenant
    kind = {
        "tenant": tenant,
        "project": holder if isinstance(holder, Project) else None,
        "institution": holder if isinstance(holder, Institution) else None,
        "cluster": find_cluster(cluster) if cluster else None,
    }
    gpu_model = draft_quota(Fleet(timezone.now()), amount, per, gpu_model).gpu_model
    quota = Quota.objects.filter(**kind, per=per, gpu_model=gpu_model).first()
    quota = quota or Quota(**kind, per=per, gpu_model=gpu_model)
    if changed := _assign_amount(quota, per, amount):
        quota.counted_at = quota.counted_at and min(quota.counted_at, timezone.now() - _between_counts())
        quota.save()
        audit.record(actor, "quota.set", quota, tenant, **changed)
        announce(actor, tenant, f"A quota was set: {quota}")
    return quota, bool(changed)


@transaction.atomic
def remove_quota(actor: Actor, quota: Quota) -> None:
    actor.require_staff()
    lock_until_commit(SHARES_LOCK)
    audit.record(actor, "quota.remove", quota, quota.tenant, amount=str(quota.amount))
    announce(actor, quota.tenant, f"A quota was removed: {quota}")
    Quota.objects.filter(pk=quota.pk).delete()


@transaction.atomic
def override_quota(
    actor: Actor, quota: Quota, amount: Decimal | int, expires_at: datetime, reason: str
) -> QuotaOverride:
    """It replaces any earlier override."""
    actor.require_staff()
    if not reason.strip():
        raise Refused("Give a reason: it goes in the audit log.", "reason")
    if not timezone.now() < expires_at <= timezone.now() + LONGEST_OVERRIDE:
        raise Refused("An override expires in the future, and within a year.", "expires_at")
    override = QuotaOverride(quota=quota, granted_by=str(actor), expires_at=expires_at)
    _assign_amount(override, quota.per, amount)
    audit.assign(override, {"reason": reason})
    lock_until_commit(SHARES_LOCK)
    _lapse(actor, quota.overrides.filter(lapsed=False))
    override.save()
    details = {"amount": str(amount), "expires_at": expires_at.isoformat(), "reason": reason}
    audit.record(actor, "quota.override", quota, quota.tenant, **details)
    announce(actor, quota.tenant, f"A quota was overridden: {quota}")
    return override


def _lapse(actor: Actor, overrides: QuerySet[QuotaOverride]) -> int:
    ending = list(overrides.select_related("quota__tenant"))
    for override in ending:
        override.expires_at, override.lapsed = min(override.expires_at, timezone.now()), True
        override.save(update_fields=["expires_at", "lapsed"])
        quota = override.quota
        audit.record(actor, "quota.override_ended", quota, quota.tenant, back_to=str(quota.amount))
        announce(actor, quota.tenant, f"An override ended: {quota}")
    return len(ending)


@transaction.atomic
def end_override(actor: Actor, quota: Quota) -> None:
    actor.require_staff()
    lock_until_commit(SHARES_LOCK)
    if not _lapse(actor, quota.overrides.filter(lapsed=False)):
        raise NotFound(f"There is no override of {quota.title}.")


def _between_counts() -> timedelta:
    return timedelta(seconds=min(settings.METER_SECONDS, MOST_SECONDS_BETWEEN_COUNTS))


def _hours_used(fleet: Fleet, quota: Quota) -> Decimal:
    rows = UsageRow.objects.filter(tenant=quota.tenant, meter=Meter.GPU_SECONDS)
    if quota.project:
        rows = rows.filter(project=quota.project.slug)
    if quota.institution:
        rows = rows.filter(institution=quota.institution.slug)
    if quota.cluster:
        rows = rows.filter(cluster=quota.cluster.name)
    if quota.gpu_model:
        named = [Q(cluster=cluster, gpu_model=model) for cluster, model in fleet.aliases(quota.gpu_model)]
        rows = rows.filter(Q(*named, gpu_model=quota.gpu_model, _connector=Q.OR))
    seconds = totals_between(rows, *Period(quota.per).around(fleet.now), "meter").values()
    return (sum(seconds, Decimal(0)) / 3600).quantize(PLACES)


def _warn(quota: Quota, now: datetime) -> None:
    amount = allowed(quota)
    if quota.used and (percent := next((n for n in WARN_AT if quota.used * 100 >= amount * n), None)):
        period_starts = Period(quota.per or Period.DAY).around(now)[0]
        given = QuotaWarning.objects.filter(quota=quota, amount=amount, period_starts=period_starts)
        if not given.filter(percent__gte=percent).exists():
            QuotaWarning.objects.create(
                quota=quota, amount=amount, period_starts=period_starts, percent=percent
            )
            audit.record(COUNTING, "quota.warning", quota, quota.tenant, percent=percent)


def _count(caps: Caps) -> Sequence[tuple[Quota, Decimal]]:
    now, counts = caps.fleet.now, []
    for cap in caps.all:
        if (quota := cap.quota) is None:
            continue
        if not quota.per:
            counts.append((quota, Decimal(sum(attempt.gpus_held for attempt in caps.holding(cap)))))
        elif quota.counted_at is None or quota.counted_at <= now - _between_counts():
            counts.append((quota, _hours_used(caps.fleet, quota)))
    return counts


@transaction.atomic
def count_quotas(caps: Caps) -> None:
    now = caps.fleet.now
    counts = _count(caps)
    lock_until_commit(SHARES_LOCK)
    _lapse(COUNTING, QuotaOverride.objects.filter(lapsed=False, expires_at__lte=now))
    for quota, used in counts:
        # As of the last count, which may have been in a period that has ended.
        before, differs = gpus_allowed(quota, quota.counted_at or now), used != quota.used
        quota.used, quota.counted_at = used, now
        if (differs or quota.per) and not Quota.objects.filter(pk=quota.pk).update(used=used, counted_at=now):
            continue
        _warn(quota, now)
        if differs:
            workloads_changed.send(Quota, tenant_ids={quota.tenant_id})
        if gpus_allowed(quota, now) != before:
            refresh_policy(
                COUNTING, f"GPU-hours ran out or were renewed: {quota}", caps.fleet.clusters.values()
            )
