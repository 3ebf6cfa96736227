"""Registering, changing and retiring models."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import copy
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from inference import hub
from inference.actions import settling, sources
from inference.actions.house import lodge, vacate
from inference.actions.pods import check_pod
from inference.models import Endpoint
from inference.reading.catalogue import usable_models
from inference.reading.fitting import misfit
from inference.sizing.anatomy import Anatomy
from scheduling.reading.fleet import Fleet
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import lock_tenant
from tenants.errors import Conflict, Forbidden, Refused
from tenants.locks import lock_until_commit
from tenants.models import Project, Tenant

WEIGHTS = ("source", "revision", "file", "engine")
ENGINE = (*WEIGHTS, "task", "runtime", "image", "arguments")
STAFF_ONLY = ("url", "url_model", "url_secret", "input_cost", "output_cost")
COLUMNS = (*ENGINE, *STAFF_ONLY, "context", "gpu_model", *settling.SCALING)
SETTINGS = (*COLUMNS, "config")
SIZING = {
    "anatomy",
    "context",
    "concurrency",
    "cluster",
    "gpu_model",
    "image",
    "project",
    "source",
    "runtime",
}
URL_CONCURRENCY = 256
SHARED_MAX_REPLICAS = 4


def _configure(actor: Actor, endpoint: Endpoint, values: Mapping[str, Any], old: Endpoint | None) -> None:
    before = copy(endpoint)
    columns = {name: value for name, value in values.items() if name in COLUMNS}
    if columns.get("context") == 0:
        columns["context"] = None
    settling.assign(endpoint, columns)
    endpoint.url, endpoint.gpu_model = endpoint.url.rstrip("/"), endpoint.gpu_model.lower()
    if theirs := settling.differences(before, endpoint, STAFF_ONLY):
        if not actor.is_staff:
            raise Forbidden(f"Only staff can set a model's {min(theirs).replace('_', ' ')}.", min(theirs))
        if endpoint.private and endpoint.url:
            raise Refused(
                "A tenant's own model can't have a URL. Register one, pinned to its project.", "url"
            )
    if endpoint.source and not endpoint.engine:
        endpoint.engine = Endpoint.Engine.LLAMA_CPP if endpoint.file else Endpoint.Engine.VLLM
    if "concurrency" not in values and bool(endpoint.url) != bool(before.url):
        endpoint.concurrency = URL_CONCURRENCY if endpoint.url else Endpoint().concurrency
    settling.settle_scaling(endpoint, values, old)
    sources.check_source(endpoint)

    if moved := settling.differences(before, endpoint, WEIGHTS) or "config" in values:
        if before.anatomy and "context" not in values:
            chosen = Anatomy(**before.anatomy).default_context == before.context
            endpoint.context = None if chosen else endpoint.context
        endpoint.anatomy = {}
    if endpoint.source and ("config" in values or (moved and not endpoint.in_folder)):
        with suppress(hub.Silent):  # the worker goes on asking
            sources.adopt(endpoint, sources.anatomy_of(endpoint, values.get("config")))
    elif endpoint.anatomy:
        sources.adopt(endpoint, Anatomy(**endpoint.anatomy))


def _admit(endpoint: Endpoint, changed: Collection[str]) -> None:
    if SIZING & set(changed):
        fleet = Fleet(timezone.now())
        if endpoint.on_kubernetes:
            check_pod(endpoint, fleet)
        if why := misfit(endpoint, fleet):
            raise Refused(why)
    if endpoint.tenant:
        lock_tenant(endpoint.tenant)
    if "project" in changed:
        lock_until_commit(f"the model {endpoint.name}")
        rivals = Q(tenant=endpoint.tenant) if endpoint.tenant else Q(pk=None)
        rivals |= Q(pk=None) if endpoint.private else Q(private=False)
        live = Endpoint.unscoped.filter(kind=Endpoint.Kind.MODEL, name=endpoint.name, retired_at=None)
        if live.filter(rivals).exclude(pk=endpoint.pk).exists():
            raise Conflict(f"There is already a model {endpoint.name!r}.", "name")
    if not endpoint.private and (endpoint.anatomy or endpoint.in_folder):
        # Now, so that the clusters know of the account before the first request comes.
        endpoint.user = lodge(endpoint)[1]


def _first_state(endpoint: Endpoint) -> str:
    if endpoint.url:
        return Endpoint.State.READY
    return Endpoint.State.INSPECTING if endpoint.uninspected else Endpoint.State.UNLOADED


@transaction.atomic
def create_model(
    actor: Actor,
    name: str,
    *,
    project: Project | None = None,
    tenants: Collection[Tenant] | None = None,
    **settings: Any,
) -> Endpoint:
    """Staff make a shared model, or one pinned to a project. A project's admin makes a private one."""
    if project is None:
        actor.require_staff()
    else:
        actor.require("manage_project", project)
    if project and tenants:
        raise Refused("A model with a project is for that project's tenant alone. Name no others.", "tenants")
    endpoint = Endpoint(project=project, tenant=project.tenant if project else None)
    endpoint.private, endpoint.public = not actor.is_staff, project is None and tenants is None
    endpoint.max_replicas = 1 if project else SHARED_MAX_REPLICAS
    settling.assign(endpoint, {"name": name})
    if endpoint.private:
        settling.run_as(actor, endpoint)
    _configure(actor, endpoint, settling.given(settings, SETTINGS), None)
    if project and endpoint.private and any(model.name == name for model in usable_models(project.tenant)):
        # It would get the prompts that the tenant's other projects mean for that one.
        raise Conflict(f"There is already a model {name!r}.", "name")
    _admit(endpoint, SIZING)
    endpoint.state = _first_state(endpoint)
    settling.store(endpoint, ())
    endpoint.tenants.set(tenants or ())
    told = {name: new for name, (_, new) in settling.differences(Endpoint(), endpoint, COLUMNS).items()}
    told |= {"tenants": _slugs(tenants)} if tenants else {}
    audit.record(actor, "model.create", endpoint, endpoint.tenant, public=endpoint.public, **told)
    return endpoint


def _slugs(tenants: Collection[Tenant]) -> str:
    return ", ".join(sorted({tenant.slug for tenant in tenants}))


def _share(endpoint: Endpoint, settings: Mapping[str, Any]) -> Collection[Tenant]:
    """Set who may use it, and return its access list. Nothing but `public=True` makes it public."""
    tenants, public = settings.get("tenants"), settings.get("public")
    project = settings.get("project", endpoint.project)
    if endpoint.private:
        if tenants or public or project not in (None, endpoint.project):
            raise Refused("A tenant's own model stays with its project, and can't be shared.")
        return ()
    if project and (tenants or public):
        raise Refused("A model with a project is for that project's tenant alone. Name no others.", "tenants")
    endpoint.project, endpoint.tenant = project, project.tenant if project else None
    endpoint.public = not project and (endpoint.public and tenants is None if public is None else public)
    if project or endpoint.public:
        return ()
    return list(endpoint.tenants.all()) if tenants is None else tenants


@transaction.atomic
def update_model(actor: Actor, endpoint: Endpoint, **settings: Any) -> list[str]:
    """Returns what changed. None leaves a setting as it is, except that `project=None` unpins the model.

    Replicas that were started with other settings serve until their successors are ready.
    """
    settling.require_manager(actor, endpoint)
    values = settling.given(settings, (*SETTINGS, "tenants", "public", "project"))
    old = settling.locked(endpoint)
    if old.kind != Endpoint.Kind.MODEL:
        raise Refused(f"{old} is a service, and not a model.")
    new, listed = copy(old), list(old.tenants.all())
    tenants = _share(new, settings)
    _configure(actor, new, values, old)
    if new.private:
        settling.hand_over(actor, new, altered=bool(settling.differences(old, new, ENGINE)))
    changed = settling.differences(old, new, (*COLUMNS, "anatomy", "project", "public", "user"))
    if set(tenants) != set(listed):
        changed["tenants"] = [_slugs(listed), _slugs(tenants)]
    if not changed:
        return []
    _admit(new, changed)
    columns = [*(changed.keys() - {"tenants"}), "tenant", "user"]
    if "url" in changed or (new.uninspected != old.uninspected and not old.ready_replicas):
        new.state, new.reason, columns = _first_state(new), "", [*columns, "state", "reason"]
    settling.store(new, columns)
    new.tenants.set(tenants)
    if new.tenant != old.tenant:
        settling.announce([old])
    audit.record(actor, "model.update", new, new.tenant, **changed)
    endpoint.refresh_from_db()
    return list(changed)


@transaction.atomic
def retire_endpoint(actor: Actor, endpoint: Endpoint) -> None:
    """It leaves the routes at once, and its replicas stop when they have answered. Its usage stays."""
    settling.require_manager(actor, endpoint)
    settling.locked(endpoint)
    endpoint.retired_at = timezone.now()
    settling.store(endpoint, ["retired_at"])
    if endpoint.project and not endpoint.private:
        vacate(endpoint.project)
    audit.record(actor, f"{endpoint.kind}.retire", endpoint, endpoint.tenant)
