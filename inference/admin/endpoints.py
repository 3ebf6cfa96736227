from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator

from federation.models import Cluster
from inference.actions.endpoints import create_model, retire_endpoint, update_model
from inference.actions.moving import move_endpoint
from inference.actions.services import update_service
from inference.admin.endpoint_forms import AUDIENCE, EndpointForm, MoveForm, NewEndpointForm
from inference.models import Endpoint, Replica
from inference.reading.catalogue import service_url
from inference.reading.fitting import fit_of
from tenants.access import Actor
from tenants.admin.base import ActionAdmin
from tenants.admin.cells import NOTHING, badge, bullets, link, list_url, page_url, table, time_column, when
from tenants.admin.operations import Operation

MOST_REPLICAS = 10
WEIGHTS = [("source", "revision"), ("engine", "task"), "file", ("runtime", "image"), "arguments", "config"]
AT_A_URL = ["url", ("url_model", "url_secret")]
COSTS = ("input_cost", "output_cost")
SCALING = [
    *(("serving", "tier"), ("cluster", "gpu_model"), ("min_replicas", "max_replicas")),
    *(("idle_seconds", "start_seconds"), ("first_token_ms", "queue")),
]
STATE = ["name", "description", "status", "reason", "failure", "fit", "latest_replicas"]
# They run under a member's Unix account, so they are the tenant's to change.
TENANTS_OWN = ["project", "user", "source", "revision", "file", "engine", "task", "runtime", "image"]


class StandingFilter(admin.SimpleListFilter):
    title = parameter_name = "standing"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("live", "In use"), ("retired", "Retired")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Endpoint]) -> QuerySet[Endpoint]:
        return queryset.filter(retired_at__isnull=self.value() != "retired") if self.value() else queryset


@admin.register(Endpoint)
class EndpointAdmin(ActionAdmin):
    """Shows no service's command or variables, since either may hold a secret."""

    form = EndpointForm
    add_form = NewEndpointForm
    list_display = ["name", "kind", "status", "origin", "used_by", "serving", "ready"]
    list_filter = [StandingFilter, "kind", "state", "runtime", "tenant"]
    ordering = ["-retired_at", "name", "id"]
    search_fields = ["name", "source", "url"]
    autocomplete_fields = ["project"]
    add_fieldsets = [
        (None, {"fields": ["name", "description"]}),
        ("Either weights, which Moorage serves", {"fields": [*WEIGHTS, "serving", ("cluster", "gpu_model")]}),
        ("Or an engine that already runs", {"fields": AT_A_URL}),
        ("Requests", {"fields": [("context", "concurrency"), COSTS]}),
        ("Who may use it", {"fields": AUDIENCE}),
    ]
    fixed_fields = ["name"]
    readonly_fields = [
        "status",
        "reason",
        "failure",
        "fit",
        "latest_replicas",
        "address",
        "retired",
        "state_folder",
    ]
    actions_detail = ["move", "retire"]

    retired = time_column("retired_at", "retired")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Endpoint]:
        return super().get_queryset(request).select_related("project__tenant").prefetch_related("tenants")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not (obj and obj.retired_at)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Sequence[str]:
        return (*super().get_readonly_fields(request, obj), *(TENANTS_OWN if obj and obj.private else ()))

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj is None:
            return self.add_fieldsets
        requests = ("Requests", {"fields": [("context", "concurrency"), COSTS]})
        sections: list[Any]
        if obj.retired_at:
            sections = [("As it was", {"fields": ["retired", "project", "source", "url"]})]
        elif obj.kind == Endpoint.Kind.SERVICE:
            own = ("Its tenant's settings", {"fields": ["project", "user", "address", "runtime", "image"]})
            state = ["stateful", *["state_folder"] * bool(obj.state_folder)]
            sections = [own, ("Replicas", {"fields": [*SCALING, "concurrency", *state]})]
        elif obj.private:
            own = ("Its tenant's settings", {"fields": TENANTS_OWN})
            sections = [own, requests, ("Replicas", {"fields": SCALING})]
        else:
            sections = [("Who may use it", {"fields": AUDIENCE}), requests]
            if obj.url:
                sections += [("Engine", {"fields": [*AT_A_URL, ("task", "queue")]})]
            else:
                sections += [("Weights", {"fields": WEIGHTS}), ("Replicas", {"fields": SCALING})]
        empty = {name for name in ("reason", "failure") if not getattr(obj, name)}
        empty |= {"fit", "latest_replicas"} if obj.url else set() if obj.anatomy else {"fit"}
        return [(None, {"fields": [name for name in STATE if name not in empty]}), *sections]

    @admin.display(description="state", ordering="state")
    def status(self, endpoint: Endpoint) -> str:
        return badge("retired" if endpoint.retired_at else endpoint.state)

    @admin.display(description="source or URL")
    def origin(self, endpoint: Endpoint) -> str:
        return Truncator(endpoint.url or endpoint.source or NOTHING).chars(50)

    def used_by(self, endpoint: Endpoint) -> str:
        if endpoint.project:
            return f"{endpoint.project} ({'private' if endpoint.private else 'pinned'})"
        slugs = Truncator(", ".join(tenant.slug for tenant in endpoint.tenants.all())).chars(50)
        return "Every tenant" if endpoint.public else slugs or "Nobody"

    @admin.display(description="replicas ready")
    def ready(self, endpoint: Endpoint) -> str:
        return NOTHING if endpoint.url else f"{endpoint.ready_replicas} of at most {endpoint.max_replicas}"

    @admin.display(description="URL")
    def address(self, service: Endpoint) -> str:
        return service_url(service)

    def fit(self, model: Endpoint) -> str:
        found = fit_of(model)
        return bullets(found.arithmetic if found else ())

    def latest_replicas(self, endpoint: Endpoint) -> str:
        replicas = endpoint.replicas.select_related("workload__cluster").order_by("-ended_at", "-created_at")
        rows: list[Sequence[object]] = [
            (link(page_url(r), r), badge(r.state), r.workload.cluster or NOTHING, when(r.created_at))
            for r in replicas[:MOST_REPLICAS]
        ]
        if len(rows) == MOST_REPLICAS:
            rows.append((link(list_url(Replica, endpoint__id__exact=endpoint.pk), "All of them"), "", "", ""))
        return table(["Replica", "State", "Cluster", "Made"], rows)

    def create(self, actor: Actor, form: Any, formsets: Sequence[Any]) -> Endpoint:
        audience = form.audience
        tenants = None if audience["public"] else list(audience["tenants"])
        return create_model(actor, project=audience["project"], tenants=tenants, **form.settings)

    def update(self, actor: Actor, form: Any, formsets: Sequence[Any]) -> None:
        if form.instance.kind == Endpoint.Kind.SERVICE:
            update_service(actor, form.instance, **form.settings)
        else:
            audience = form.audience if form.edits.keys() & set(AUDIENCE) else {}
            update_model(actor, form.instance, **audience, **form.settings)

    @Operation(
        label="Move",
        icon="move_up",
        question="Move {} to another cluster?",
        effect="Each ready replica serves until its successor there is ready. A stateful service stops "
        "first, and requests wait for its start. If it names a cluster, it names the new one afterwards.",
        form=MoveForm,
        offered=lambda endpoint: (
            bool(endpoint.ready_replicas) and not (endpoint.retired_at or endpoint.on_kubernetes)
        ),
    )
    def move(self, actor: Actor, endpoint: Endpoint, to: Cluster) -> str:
        move_endpoint(actor, endpoint, to.name)
        return f"{endpoint} is moving to {to}."

    @Operation(
        label="Retire",
        icon="block",
        question="Retire {}?",
        effect="It leaves the gateway at once, and for good. Its replicas stop when they have answered, "
        "its usage stays, and its name is free again.",
        danger=True,
        offered=lambda endpoint: not endpoint.retired_at,
    )
    def retire(self, actor: Actor, endpoint: Endpoint) -> str:
        retire_endpoint(actor, endpoint)
        return f"{endpoint} is retired."
