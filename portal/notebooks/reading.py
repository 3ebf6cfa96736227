"""Which notebooks an actor may see, and who may still use one."""

from urllib.parse import urlencode

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone
from django_scopes import scopes_disabled

from portal.notebooks import names
from scheduling.models import Workload
from scheduling.models.notebooks import Notebook
from tenants.access import Actor
from tenants.errors import NotFound
from tenants.models import Membership, Project, Tenant
from tenants.models.projects import SUBMITTING_ROLES


def all_notebooks() -> QuerySet[Notebook]:
    related = ("tenant", "user", "workload__project", "workload__cluster")
    return Notebook.objects.select_related(*related).defer("workload__submission")


def visible_notebooks(actor: Actor) -> QuerySet[Notebook]:
    """One's own, and those of the projects that one manages. Only its owner can open a notebook."""
    if actor.is_staff:
        return all_notebooks()
    own = Q(user=actor.user, workload__project__in=actor.projects())
    return all_notebooks().filter(own | Q(workload__project__in=actor.projects("manage_project")))


def find_notebook(actor: Actor, notebook_id: str) -> Notebook:
    notebook = visible_notebooks(actor).filter(pk=notebook_id).first()
    if notebook is None:
        raise NotFound(f"There is no notebook {notebook_id[:40]!r} that you can see.")
    return notebook


def live_notebook(actor: Actor) -> Notebook | None:
    return all_notebooks().filter(tenant=actor.member_of, user=actor.user, ended_at=None).first()


def open_projects(actor: Actor) -> QuerySet[Project]:
    return actor.projects("submit_work").exclude(expires_at__lte=timezone.now())


def entitled() -> Q:
    """Of notebooks whose owner may still work in their project."""
    roles = Membership.objects.filter(
        project=OuterRef("workload__project"), user=OuterRef("user"), role__in=SUBMITTING_ROLES
    )
    return (
        Q(Exists(roles), user__is_active=True)
        & ~Q(tenant__state=Tenant.State.OFFBOARDED)
        & ~Q(workload__project__expires_at__lte=timezone.now())
    )


@scopes_disabled()
def waiting_before(notebook: Notebook) -> int:
    """How many workloads, of any tenant, have waited longer for the same GPUs. Tiers may reorder them."""
    workload = notebook.workload
    earlier = Workload.objects.filter(
        ended_at=None, state=Workload.State.QUEUED, created_at__lt=workload.created_at
    )
    if not workload.gpus:
        return earlier.filter(gpus=0).count()
    family = workload.gpu_model.partition("-")[0]
    return earlier.filter(Q(gpu_model__startswith=family) | Q(gpu_model=""), gpus__gt=0).count()


def link_to_hub(tenant: Tenant) -> str:
    """It holds no secret: it signs whoever follows it in, and takes them to their own notebook."""
    return f"{settings.HUB_URL}{names.HUB_ENTER}?{urlencode({'tenant': tenant.slug})}"
