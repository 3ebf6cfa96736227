"""Which endpoints somebody may see, use and manage."""

from django.conf import settings
from django.db.models import Q, QuerySet

from inference.models import Endpoint
from tenants.access import Actor
from tenants.errors import NotFound, Refused
from tenants.models import Tenant


def _live() -> QuerySet[Endpoint]:
    return Endpoint.unscoped.filter(retired_at=None).select_related("project__tenant", "tenant", "cluster")


def _models_of(tenant: Tenant) -> Q:
    own = Endpoint.unscoped.filter(tenant=tenant, kind=Endpoint.Kind.MODEL, retired_at=None)
    listed = Endpoint.tenants.through.objects.filter(tenant=tenant).values("endpoint")
    shared = Q(tenant=None) & (Q(public=True) | Q(pk__in=listed)) & ~Q(name__in=own.values("name"))
    return Q(tenant=tenant, kind=Endpoint.Kind.MODEL) | shared


def usable_models(tenant: Tenant) -> list[Endpoint]:
    """A tenant's own model hides a shared one of the same name."""
    return list(_live().filter(_models_of(tenant)))


def visible_endpoints(actor: Actor) -> QuerySet[Endpoint]:
    if actor.is_staff:
        return _live()
    services = Q(kind=Endpoint.Kind.SERVICE, project__in=actor.projects())
    return _live().filter(_models_of(actor.member_of) | services)


def find_model(actor: Actor, name: str, tenant: Tenant | None = None) -> Endpoint:
    """Staff get the model that `tenant` knows by the name or, without one, first their own."""
    models = visible_endpoints(actor).filter(kind=Endpoint.Kind.MODEL, name=name.replace("\0", " "))
    found = list((models.filter(_models_of(tenant)) if tenant else models).order_by("private")[:2])
    if not found:
        raise NotFound(f"There is no model {name[:100]!r} that you can use.")
    if len(found) > 1 and found[0].private:
        raise Refused(f"Several tenants have a model {name!r}. Name it by its id.")
    return found[0]


def may_manage(actor: Actor, endpoint: Endpoint) -> bool:
    if actor.is_staff:
        return True
    return endpoint.private and endpoint.project is not None and actor.can("manage_project", endpoint.project)


def service_url(endpoint: Endpoint) -> str:
    assert endpoint.project is not None
    return f"{settings.GATEWAY_URL.removesuffix('/v1')}/services/{endpoint.project.slug}/{endpoint.name}/"
