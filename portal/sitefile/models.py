"""A model's entry in a site file."""

from typing import Any

from inference.actions.endpoints import create_model, update_model
from inference.models import Endpoint
from portal.sitefile.applied import Applied
from portal.sitefile.document import Fields, Readers, Value, read_given
from tenants.access import Actor
from tenants.models import Tenant
from tenants.tiers import Tier

TEXTS = ("description", "source", "revision", "file", "image", "url", "url_model", "url_secret", "cluster")
COUNTS = (
    *("min_replicas", "max_replicas", "idle_seconds", "start_seconds", "first_token_ms"),
    *("context", "concurrency", "queue"),
)
MODEL: Readers = {
    **dict.fromkeys(TEXTS, Value.text),
    **dict.fromkeys(COUNTS, Value.count),
    "engine": lambda value: value.one_of(Endpoint.Engine.values),
    "task": lambda value: value.one_of(Endpoint.Task.values),
    "serving": lambda value: value.one_of(Endpoint.Serving.values),
    "runtime": lambda value: value.one_of(Endpoint.Runtime.values),
    "tier": lambda value: value.one_of(tuple(Tier)),
    "gpu_model": Value.text,
    "arguments": Value.texts,
    "config": lambda value: {name: inner.data() for name, inner in value.entries().items()},
}


def _costs(fields: Fields) -> dict[str, Any]:
    given = fields["cost"].fields((), ("input", "output")) if "cost" in fields else {}
    return {f"{name}_cost": value.factor() for name, value in given.items()}


def _tenant(actor: Actor, value: Value) -> Tenant:
    with value.blamed():
        return actor.find_tenant(value.text())


def _audience(actor: Actor, fields: Fields) -> dict[str, Any]:
    """The entry is the whole of who may use it."""
    if "project" not in fields:
        listed = [_tenant(actor, v) for v in fields["tenants"].items()] if "tenants" in fields else None
        return {"project": None, "tenants": listed}
    if "tenants" in fields:
        raise fields["tenants"].mistake("A model with a project is its tenant's alone. Leave out tenants.")
    with fields["project"].blamed():
        return {"project": actor.project(fields["project"].text()), "tenants": None}


def apply_model(actor: Actor, item: Value, applied: Applied) -> None:
    fields = item.fields(("name",), (*MODEL, "cost", "tenants", "project"))
    name, settings = fields["name"].text(), read_given(fields, MODEL) | _costs(fields)
    if fields.keys() & {"source", "url"}:  # either takes the other's place
        settings = {"source": "", "url": ""} | settings
    audience = _audience(actor, fields)
    if model := Endpoint.objects.filter(name=name, private=False, retired_at=None).first():
        public = audience["project"] is None and audience["tenants"] is None
        audience |= {"public": public, "tenants": audience["tenants"] or []}
        applied.updated(f"model {name}", update_model(actor, model, **audience, **settings))
    else:
        create_model(actor, name, **audience, **settings)
        applied.changes.append(f"Create model {name}")
