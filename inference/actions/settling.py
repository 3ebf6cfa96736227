"""What setting up a model and setting up a service have in common."""

from collections.abc import Collection, Mapping
from typing import Any

from django.core.exceptions import ValidationError

from federation.actions.clusters import find_cluster
from inference import queues
from inference.counters import tell_gateways
from inference.gateway.names import Part
from inference.models import Endpoint
from inference.reading.serving import may_run
from inference.signals import endpoints_changed
from tenants.access import Actor
from tenants.errors import Conflict, Forbidden, NotFound, Refused, validate_fields
from tenants.locks import lock_until_commit

SCALING = (
    *("description", "serving", "tier", "cluster", "min_replicas", "max_replicas"),
    *("idle_seconds", "start_seconds", "first_token_ms", "concurrency", "queue"),
)
Changes = dict[str, list[str]]


def announce(endpoints: Collection[Endpoint]) -> None:
    tell_gateways(Part.ROUTES)
    tenant_ids = {endpoint.tenant_id for endpoint in endpoints}
    endpoints_changed.send(Endpoint, tenant_ids=None if None in tenant_ids else tenant_ids)


def given(settings: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """None stands for a setting that was left out."""
    if unknown := sorted(settings.keys() - set(known)):
        raise Refused(f"There is no setting {unknown[0][:40]!r}. The settings are: {', '.join(known)}.")
    return {name: value for name, value in settings.items() if value is not None}


def assign(endpoint: Endpoint, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if name == "cluster":
            endpoint.cluster = find_cluster(str(value)) if value else None
            continue
        field: Any = Endpoint._meta.get_field(name)
        try:
            setattr(endpoint, name, field.to_python(str(value) if isinstance(value, float) else value))
        except ValidationError as error:
            raise Refused(f"{field.verbose_name} {str(value)[:80]!r}: {error.messages[0]}", name) from None
        validate_fields(endpoint, [name])


def settle_scaling(endpoint: Endpoint, values: Mapping[str, Any], old: Endpoint | None) -> None:
    """Make the way of serving, the minimum and the maximum agree, by whichever was asked for."""
    least = old.min_replicas if old else 0
    if "serving" not in values and "min_replicas" in values:
        endpoint.serving = Endpoint.Serving.ALWAYS_ON if endpoint.min_replicas else Endpoint.Serving.ON_DEMAND
    if endpoint.serving == Endpoint.Serving.ALWAYS_ON:
        endpoint.min_replicas = max(1, endpoint.min_replicas)
    elif endpoint.min_replicas in (0, least):
        endpoint.min_replicas = 0
    else:
        raise Refused("An on-demand endpoint keeps no minimum. Make it always-on.", "min_replicas")
    if "max_replicas" not in values:
        endpoint.max_replicas = max(endpoint.max_replicas, endpoint.min_replicas)
    elif endpoint.max_replicas < endpoint.min_replicas:
        raise Refused(f"The maximum can't be below the minimum of {endpoint.min_replicas}.", "max_replicas")


def differences(old: Endpoint, new: Endpoint, names: Collection[str]) -> Changes:
    pairs = {name: (getattr(old, name), getattr(new, name)) for name in names}
    return {name: [str(was), str(now)] for name, (was, now) in pairs.items() if was != now}


def run_as(actor: Actor, endpoint: Endpoint) -> None:
    _ = actor.member_of
    endpoint.user = actor.user
    if not may_run(endpoint):
        raise Forbidden(f"It would run as you, so first make yourself a member of {endpoint.project}.")


def hand_over(actor: Actor, endpoint: Endpoint, *, altered: bool) -> None:
    """Nobody chooses what runs under another person's Unix account. One whose user has left is taken on."""
    if actor.is_staff:
        if altered:
            raise Forbidden(f"It runs as {endpoint.user}, so only its tenant can change what it runs.")
    elif altered or not may_run(endpoint):
        run_as(actor, endpoint)


def require_manager(actor: Actor, endpoint: Endpoint) -> None:
    if actor.is_staff:
        return
    if endpoint.tenant_id not in (None, actor.member_of.pk):
        raise NotFound(f"There is no {endpoint.kind} {endpoint.name!r} that you can see.")
    if not endpoint.private:
        actor.require_staff()
    assert endpoint.project is not None
    actor.require("manage_project", endpoint.project)


def locked(endpoint: Endpoint) -> Endpoint:
    """As it stands, once nobody else is changing it. The autoscaler's columns are not held up."""
    lock_until_commit(f"endpoint {endpoint.pk}")
    fresh = Endpoint.unscoped.select_related("project__tenant", "user", "cluster").get(pk=endpoint.pk)
    if fresh.retired_at:
        raise Conflict(f"{fresh} has been retired. Make a new one.")
    return fresh


def store(endpoint: Endpoint, columns: Collection[str]) -> None:
    """Whatever made it fail may have been mended, so it is tried again at once."""
    endpoint.failures, endpoint.failure, endpoint.retry_at = 0, "", None
    endpoint.save(update_fields=[*columns, "failures", "failure", "retry_at"] if endpoint.pk else None)
    announce([endpoint])
    queues.wake_autoscaler()
