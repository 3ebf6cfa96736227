"""A tenant's own program, kept running behind the gateway."""

import re
import secrets
from collections.abc import Mapping
from copy import copy
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from federation.actions.volumes import volumes_of
from inference.actions import settling, sources
from inference.actions.pods import check_pod
from inference.models import Endpoint
from inference.reading.fitting import holding_volume
from inference.reading.recipes import ServiceJob, service_request
from inference.reading.serving import may_run
from scheduling.actions.previewing import preview_workload
from scheduling.reading.fleet import Fleet
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tenants import lock_tenant
from tenants.errors import Conflict, Refused
from tenants.models import Project
from tenants.models.names import validate_slug

# Each key of the job, with its type and how a refusal names that.
JOB: dict[str, tuple[type, str]] = {
    "command": (str, "a line for bash"),
    "gpus": (int, "a whole number"),
    "cpus": (int, "a whole number"),
    "memory": (str, "a size such as 4G"),
    "volumes": (list, "a list of names"),
    "environment": (dict, "names with their values, all as text"),
    "health_path": (str, "a path such as /health"),
    "only_models": (list, "a list of names"),
}
COLUMNS = ("gpu_model", "runtime", "image", "stateful", *settling.SCALING)
SECRET = ("command", "environment")
OURS = re.compile(r"PORT|HOST|OPENAI_API_KEY|OPENAI_BASE_URL|MOORAGE_.*")
CONCURRENCY = 32
LONGEST_COMMAND = 50_000


def _job(old: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    job = dict(old)
    for name in JOB.keys() & values.keys():
        value, (kind, form) = values[name], JOB[name]
        value = list(value) if isinstance(value, tuple) else value
        texts = [*value, *value.values()] if type(value) is dict else value if type(value) is list else []
        if type(value) is not kind or not all(type(text) is str and "\0" not in text for text in texts):
            raise Refused(f"Give {name} as {form}.", name)
        job[name] = value
    job = {name: value for name, value in job.items() if value}
    checked = ServiceJob(**job)
    if not checked.command.strip() or len(checked.command) > LONGEST_COMMAND:
        raise Refused(f"Give a command that listens on $PORT, within {LONGEST_COMMAND:,} letters.", "command")
    if not re.fullmatch(r"(/[!-~]{0,200})?", checked.health_path):
        raise Refused("Give a health path such as /health, or none: then listening is enough.", "health_path")
    if taken := sorted(filter(OURS.fullmatch, checked.environment)):
        raise Refused(f"Moorage sets {taken[0][:40]} for a service. Leave it out.", "environment")
    return job


def _settle_state(service: Endpoint, values: Mapping[str, Any]) -> None:
    """Its state folder is chosen once. The name can't be guessed, since anyone may make a folder there."""
    assert service.project is not None
    for name in ("min_replicas", "max_replicas"):
        if getattr(service, name) > 1 and name in values:
            raise Refused("A stateful service has one replica at most.", name)
        setattr(service, name, min(getattr(service, name), 1))
    named = ServiceJob(**service.job).volumes
    volumes = [volume for volume in volumes_of(service.project) if volume.name in named]
    if holding_volume(service.state_folder, volumes):
        return
    roots = [volume.state_path for volume in volumes if volume.state_path]
    if not roots:
        raise Refused("A stateful service needs a volume that has a folder for state. Name one.", "volumes")
    service.state_folder = f"{roots[0]}/service-{secrets.token_hex(8)}"


def _keep_state(old: Endpoint, new: Endpoint) -> None:
    if not (old.stateful and new.stateful):
        return
    if new.state_folder != old.state_folder:
        raise Refused(f"Its state is in {old.state_folder}, so it has to keep that volume.", "volumes")
    if new.user != old.user and may_run(old):
        raise Refused(f"Its state folder belongs to {old.user}, so only they can change what it runs.")


def _configure(endpoint: Endpoint, values: Mapping[str, Any], old: Endpoint | None) -> None:
    settling.assign(endpoint, {name: value for name, value in values.items() if name in COLUMNS})
    endpoint.gpu_model, endpoint.job = endpoint.gpu_model.lower(), _job(endpoint.job, values)
    settling.settle_scaling(endpoint, values, old)
    sources.check_image(endpoint)
    if endpoint.stateful:
        _settle_state(endpoint, values)


def _admit(endpoint: Endpoint) -> None:
    """By the checks that each of its replicas will meet."""
    project, owner = endpoint.project, Actor(endpoint.user, endpoint.tenant)
    assert project is not None
    if endpoint.on_kubernetes:
        check_pod(endpoint, Fleet(timezone.now()))
    else:
        tier = endpoint.tier if endpoint.min_replicas else "reclaimable"
        if refusal := preview_workload(owner, project, *service_request(endpoint, tier)).refusal:
            raise Refused(refusal)
    lock_tenant(project.tenant)


def _changes(old: Endpoint, new: Endpoint) -> settling.Changes:
    """A command or a variable may hold a secret, so the audit log learns only that it changed."""
    jobs = {
        name: ["(hidden)"] * 2 if name in SECRET else [str(was or ""), str(now or "")]
        for name in JOB
        if (was := old.job.get(name)) != (now := new.job.get(name))
    }
    return settling.differences(old, new, (*COLUMNS, "user")) | jobs


@transaction.atomic
def create_service(actor: Actor, project: Project, name: str, **settings: Any) -> Endpoint:
    """It runs as the actor. Unless it is told otherwise, it is always on."""
    actor.require("manage_project", project)
    endpoint = Endpoint(kind=Endpoint.Kind.SERVICE, project=project, tenant=project.tenant, private=True)
    settling.run_as(actor, endpoint)
    try:
        validate_slug(name)
    except ValidationError as error:
        raise Refused(f"A service's name is a part of its URL. {error.messages[0]}", "name") from None
    settling.assign(endpoint, {"name": name, "concurrency": CONCURRENCY})
    values = settling.given(settings, (*JOB, *COLUMNS))
    if "min_replicas" not in values:
        values.setdefault("serving", Endpoint.Serving.ALWAYS_ON.value)
    _configure(endpoint, values, None)
    _admit(endpoint)
    if Endpoint.unscoped.filter(kind=endpoint.kind, project=project, name=name, retired_at=None).exists():
        raise Conflict(f"Project {project.slug} already has a service {name!r}.", "name")
    settling.store(endpoint, ())
    told = {name: new for name, (_, new) in _changes(Endpoint(), endpoint).items()}
    audit.record(actor, "service.create", endpoint, project.tenant, project=project.slug, **told)
    return endpoint


@transaction.atomic
def update_service(actor: Actor, endpoint: Endpoint, **settings: Any) -> list[str]:
    """Returns what changed. Whoever changes what it runs becomes the user that it runs as."""
    settling.require_manager(actor, endpoint)
    old = settling.locked(endpoint)
    if old.kind != Endpoint.Kind.SERVICE:
        raise Refused(f"{old} is a model, and not a service.")
    new = copy(old)
    _configure(new, settling.given(settings, (*JOB, *COLUMNS)), old)
    settling.hand_over(actor, new, altered=bool(settling.differences(old, new, ("job", "image", "runtime"))))
    if new.user != old.user and new.job.get("environment") and settings.get("environment") is None:
        why = f"It would now run as you, and its environment may hold the secrets of {old.user}."
        raise Refused(f"{why} Give the environment again, or an empty one.", "environment")
    _keep_state(old, new)
    if not (changed := _changes(old, new)):
        return []
    _admit(new)
    settling.store(new, [*COLUMNS, "job", "user", "state_folder"])
    audit.record(actor, "service.update", new, new.tenant, **changed)
    endpoint.refresh_from_db()
    return list(changed)
