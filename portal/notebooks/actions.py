"""The one place where notebooks start, change and stop."""

from contextlib import suppress
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django_scopes import scopes_disabled

from portal.notebooks import recipe
from portal.notebooks.profiles import find_profile
from portal.notebooks.reading import all_notebooks, entitled, live_notebook
from scheduling import queues
from scheduling.actions.placing import lock_placement
from scheduling.actions.stopping import cancel_workload
from scheduling.actions.submitting import submit_workloads
from scheduling.models import Workload
from scheduling.models.notebooks import Notebook
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from scheduling.signals import workloads_changed
from tenants.access import Actor
from tenants.errors import Conflict, Refused
from tenants.models import Project
from tenants.tiers import Tier

ATTEND = "notebooks.attend"
DEPARTURE = Actor(rule="its owner may no longer work in the project")
DEPARTED = "It was stopped, because its owner may no longer work in the project."
LAST_WORDS = timedelta(seconds=30)  # how long a site worker has to read why a runner ended
State = Notebook.State


def require_hub() -> None:
    if not settings.HUB_URL:
        raise Conflict("This site has no notebook hub. Its operator can set one up.")


def change(notebook: Notebook, **values: object) -> bool:
    """Several processes write, and none may bring a stopped notebook back."""
    changed = {name: value for name, value in values.items() if getattr(notebook, name) != value}
    if not changed or not Notebook.objects.filter(pk=notebook.pk, ended_at=None).update(**changed):
        return False
    for name, value in changed.items():
        setattr(notebook, name, value)
    workloads_changed.send(Workload, tenant_ids={notebook.tenant_id})
    return True


def end_notebook(notebook: Notebook, detail: str = "") -> None:
    """Without a detail, its workload's reason stands."""
    ended = change(notebook, state=State.STOPPED, ended_at=timezone.now(), detail=detail)
    if ended and notebook.port and (cluster := notebook.workload.cluster):
        queues.wake(ATTEND, queues.site(cluster.name), cluster.name)  # to close its tunnel


@scopes_disabled()
def _usual_tier(project: Project, fleet: Fleet) -> Tier:
    return Queue(fleet, [project], global_queue=False).owners.default_tier(project.pk)


@transaction.atomic
def start_notebook(actor: Actor, project: Project, profile_name: str = "") -> Notebook:
    """An ordinary workload of the member's, so quotas, placement and metering all apply."""
    tenant = actor.member_of
    actor.require("submit_work", project)
    assert actor.user is not None
    require_hub()
    lock_placement()  # which also keeps two starts of one person's apart
    if earlier := live_notebook(actor):
        if not earlier.workload.finished:
            raise Conflict(f"You already have a notebook, {earlier}. Stop it before you start another.")
        end_notebook(earlier)
    fleet = Fleet(timezone.now())
    profile = find_profile(fleet, profile_name)
    tier = Tier(profile.tier) if profile.tier else _usual_tier(project, fleet)
    *with_folders, at_home = recipe.orders(project, actor.user, profile, tier, fleet)
    for order in with_folders:
        with suppress(Refused):  # no cluster that mounts the volume has such GPUs
            (workload,) = submit_workloads(actor, [order])
            break
    else:
        (workload,) = submit_workloads(actor, [at_home])
    return Notebook.objects.create(
        workload=workload,
        tenant=tenant,
        user=actor.user,
        profile=profile.name,
        title=profile.title[:100],
        idle_minutes=profile.idle_minutes,
    )


@transaction.atomic
def stop_notebook(actor: Actor, notebook: Notebook, why: str = "") -> None:
    """For whoever may cancel its workload. Stopping it twice is no error."""
    try:
        cancel_workload(actor, notebook.workload)
    except Conflict:
        end_notebook(notebook)  # it had ended by itself
    else:
        end_notebook(notebook, why or f"It was stopped by {actor}.")


def tidy_notebooks() -> None:
    """Stop those whose owners have gone, and end those whose workloads have."""
    live = all_notebooks().filter(ended_at=None)
    for notebook in live.exclude(pk__in=live.filter(entitled()).values("pk")):
        stop_notebook(DEPARTURE, notebook, DEPARTED)
    wordless = Q(workload__started_at=None) | Q(workload__ended_at__lt=timezone.now() - LAST_WORDS)
    for notebook in live.filter(~Q(workload__cancelled_by="") | (wordless & ~Q(workload__ended_at=None))):
        end_notebook(notebook)
