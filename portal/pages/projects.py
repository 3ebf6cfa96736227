from collections.abc import Iterator
from dataclasses import dataclass

from django import forms
from django.contrib import messages
from django.db.models import Count, Sum
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from federation.actions.volumes import volumes_of
from federation.models import Cluster
from portal.pages.asking import asking_for
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.listing import Filter, Sort, listing
from portal.pages.members import change_member
from portal.pages.quotas import quota_gauges, quotas_on, running_high
from portal.pages.serving.budgets import budgets_of
from scheduling.holding import counted_attempts
from scheduling.models import ClusterPolicy, Workload
from scheduling.reading.terms import committed_gpus
from tenants import slurm_names
from tenants.actions.projects import create_project, update_project
from tenants.models import Membership, Project
from tenants.models.projects import PROJECT_ROLES, SUBMITTING_ROLES
from tenants.standing import standing
from tenants.tiers import Tier


class ProjectForm(Form):
    name = forms.CharField(label=_("Name"))
    description = forms.CharField(label=_("Description"), required=False, widget=forms.Textarea({"rows": 3}))


class NewProjectForm(ProjectForm):
    slug = forms.CharField(
        label=_("Short name"),
        help_text=_("Lower-case letters, digits and hyphens. It can't be changed later."),
    )
    field_order = ["name", "slug"]


@dataclass(frozen=True, slots=True)
class ProjectRow:
    slug: str
    name: str
    description: str
    people: int
    active: int
    gpus: int


SORTS = (
    Sort("name", _("Project")),
    Sort("people", _("People"), descending=True),
    Sort("active", _("Active workloads"), descending=True),
    Sort("gpus", _("GPUs in use"), descending=True),
)
ROLES = Filter(
    "role",
    _("Role"),
    _("Any role"),
    [(role.value, role.label) for role in PROJECT_ROLES],
    lambda role: lambda row: row[0].role == role,
)
BUSY = Filter(
    "work",
    _("Work"),
    _("Busy or idle"),
    [("busy", _("With active workloads")), ("idle", _("Idle"))],
    lambda wanted: lambda row: bool(row.active) == (wanted == "busy"),
)


@dataclass(frozen=True, slots=True)
class SbatchFlags:
    cluster: str
    tier: Tier
    gpu_model: str
    flags: str


def _clusters(project: Project) -> list[str]:
    """Those in its regions."""
    regions = project.allowed_regions
    clusters = Cluster.objects.all() if regions is None else Cluster.objects.filter(region__in=regions)
    return list(clusters.filter(kind=Cluster.Kind.SLURM).values_list("name", flat=True))


def _sbatch_flags(project: Project, clusters: list[str]) -> Iterator[SbatchFlags]:
    tenant, now = project.tenant, timezone.now()
    committed = sorted(committed_gpus(tenant, now))
    unreserved = (Tier.FLEXIBLE, Tier.RECLAIMABLE) if standing(tenant, now).burst else (Tier.RECLAIMABLE,)
    for cluster in clusters:
        reserved = [(Tier.GUARANTEED, model) for place, model in committed if place == cluster]
        for tier, model in [*reserved, *((tier, "") for tier in unreserved)]:
            partition = slurm_names.model_partition(model) if model else slurm_names.ALL_PARTITION
            qos = slurm_names.qos_name(cluster, tenant.slug, tier, model)
            flags = f"--account={project.slurm_account} --partition={partition} --qos={qos}"
            yield SbatchFlags(cluster, tier, model, flags)


def _members(project: Project) -> list[tuple[Membership, list[str]]]:
    """Each with the reasons why a cluster doesn't know them yet."""
    waiting = list(ClusterPolicy.objects.order_by("cluster").values_list("waiting", flat=True))
    members = []
    for member in project.memberships.select_related("user").order_by("user__email"):
        reasons = [cluster[member.user.email] for cluster in waiting if member.user.email in cluster]
        members.append((member, list(dict.fromkeys(reasons)) if member.role in SUBMITTING_ROLES else []))
    return members


def _name_of(row: tuple[Membership, list[str]]) -> str:
    return f"{row[0].user.name} {row[0].user.email}"


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    actor, form = request.actor, NewProjectForm.posted(request)
    if form.is_valid():
        with form.showing_refusal():
            project = create_project(actor, request.tenant, **form.cleaned_data)
            messages.success(request, gettext("The project is ready. Add the people who will submit to it."))
            return redirect("project", project.slug)
    active = dict(
        Workload.objects.filter(ended_at=None).order_by().values_list("project").annotate(Count("pk"))
    )
    gpus = dict(counted_attempts().values_list("workload__project").annotate(Sum("gpus_held")))
    rows = [
        ProjectRow(p.slug, p.name, p.description, p.members, active.get(p.pk, 0), gpus.get(p.pk, 0))
        for p in actor.projects().annotate(members=Count("memberships")).order_by("slug")
    ]
    shown = listing(
        request, rows, search=["name", "slug", "description"], filters=[BUSY], sorts=SORTS, sorted_by="name"
    )
    return render(request, "pages/projects/index.html", {"page": shown, "form": form}, status=form.status)


@page("GET", "POST")
def detail(request: PageRequest, project_slug: str) -> HttpResponse:
    actor = request.actor
    project = actor.project(project_slug)
    form = ProjectForm.posted(request, initial={"name": project.name, "description": project.description})
    if form.is_valid():
        with form.showing_refusal():
            update_project(actor, project, **form.cleaned_data)
            messages.success(request, gettext("Saved."))
            return redirect("project", project.slug)
        project.refresh_from_db()
    quotas, clusters = quota_gauges(quotas_on(actor, project)), _clusters(project)
    context = {
        "project": project,
        "form": form,
        "members": listing(request, _members(project), search=[_name_of], filters=[ROLES], anchor="people"),
        "roles": PROJECT_ROLES,
        "sbatch": list(_sbatch_flags(project, clusters)),
        "quotas": quotas,
        "high": running_high(quotas),
        "budget": budgets_of([project])[0],
        "volumes": volumes_of(project).prefetch_related("clusters"),
        "regions": None if project.allowed_regions is None else sorted(project.allowed_regions),
        "clusters": clusters,
        "may_manage": actor.can("manage_project", project),
        "may_ask": project.pk in asking_for(actor),
        "may_submit": actor.can("submit_work", project),
    }
    return render(request, "pages/projects/detail.html", context, status=form.status)


@page("POST")
def members(request: PageRequest, project_slug: str) -> HttpResponse:
    project = request.actor.project(project_slug)
    change_member(request, project)
    still_visible = request.actor.can("view_project", project)
    return redirect("project", project.slug) if still_visible else redirect("projects")
