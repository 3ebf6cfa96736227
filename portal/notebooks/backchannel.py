"""What the hub asks of Moorage. It holds one secret, and can start work only for someone who is signed in."""

import base64
import hmac
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta
from functools import wraps
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.http import Http404, JsonResponse, QueryDict
from django.urls import path
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django_scopes import scopes_disabled

from portal.hosts import HostRequest
from portal.notebooks import logins, names
from portal.notebooks.actions import start_notebook, stop_notebook
from portal.notebooks.hub.records import Choices, Dress, Login, Place
from portal.notebooks.profiles import offered_profiles
from portal.notebooks.reading import all_notebooks, entitled, open_projects
from portal.pages.brand import look_of
from scheduling.models.notebooks import HubLogin, Notebook
from scheduling.reading.fleet import Fleet
from scheduling.secrets import workload_secret
from tenants.access import Actor
from tenants.errors import NotFound, Refused
from tenants.models import Tenant

REMEMBERED = timedelta(minutes=10)  # so that an open tab can be told why its notebook has stopped


def _door(view: Callable[[QueryDict], object]) -> Callable[[HostRequest], JsonResponse]:
    @csrf_exempt
    @never_cache
    @wraps(view)
    def door(request: HostRequest) -> JsonResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        is_hub = settings.HUB_SECRET and hmac.compare_digest(given, f"Bearer {settings.HUB_SECRET}".encode())
        if request.tenant or request.method != "POST" or not is_hub:
            raise Http404
        try:
            if any("\0" in request.POST.get(name, "") for name in request.POST):
                raise Refused("Remove the NUL character.")
            with scopes_disabled():
                return JsonResponse({"result": view(request.POST)})
        except Refused as error:
            return JsonResponse({"refusal": str(error)}, status=error.status)

    return door


def _actor(given: QueryDict) -> Actor:
    login = logins.find_login(given.get("login", ""))
    return Actor(login.user, login.tenant)


def _login(login: HubLogin) -> dict[str, Any]:
    return asdict(Login(login.pk, names.hub_user(login.tenant.slug, login.user_id), login.user.email))


def _place(notebook: Notebook, login_ids: list[str]) -> Place:
    workload = notebook.workload
    over = bool(notebook.ended_at or workload.cancelled_by)
    ready = notebook.state == Notebook.State.READY and not (over or workload.finished)
    return Place(
        id=notebook.pk,
        user=names.hub_user(notebook.tenant.slug, notebook.user_id),
        ready=ready,
        ended=over,
        reason=notebook.reason,
        starts_at=workload.estimated_start.timestamp() if workload.estimated_start else 0,
        stops_at=notebook.stops_at.timestamp() if notebook.stops_at else 0,
        host=notebook.host if ready else "",
        port=(notebook.port or 0) if ready else 0,
        secret=workload_secret(notebook.pk) if ready else "",
        logins=login_ids,
    )


@_door
def roster(given: QueryDict) -> object:
    """Each person's latest notebook, with the sign-ins that may use it."""
    recent = Q(ended_at=None) | Q(ended_at__gt=timezone.now() - REMEMBERED)
    latest = {(n.tenant_id, n.user_id): n for n in all_notebooks().filter(recent, entitled()).reverse()}
    signed_in = defaultdict(list)
    for login in logins.standing(HubLogin.objects.filter(user__in={user for _, user in latest})):
        signed_in[login.tenant_id, login.user_id].append(login.pk)
    return [asdict(_place(notebook, signed_in[person])) for person, notebook in latest.items()]


@_door
def dress(given: QueryDict) -> object:
    tenants = Tenant.objects.filter(slug=given.get("tenant", ""), house=False)
    if (tenant := tenants.exclude(state=Tenant.State.OFFBOARDED).first()) is None:
        raise NotFound("There is no organisation with that short name.")
    look, image = look_of(tenant), bytes(tenant.brand.logo)
    logo = f"data:image/png;base64,{base64.b64encode(image).decode()}" if image else ""
    return asdict(Dress(tenant.portal_url, look.name, look.color, look.text, logo))


@_door
def redeem(given: QueryDict) -> object:
    return _login(logins.redeem_code(given.get("code", ""), given.get("state", "")))


@_door
def whoami(given: QueryDict) -> object:
    return _login(logins.find_login(given.get("login", "")))


@_door
def choices(given: QueryDict) -> object:
    actor = _actor(given)
    with actor.scope():
        projects = {project.slug: project.name for project in open_projects(actor)}
    profiles = {profile.name: profile.title for profile in offered_profiles(Fleet(timezone.now()))}
    return asdict(Choices(projects, profiles))


@_door
def start(given: QueryDict) -> object:
    actor = _actor(given)
    with actor.scope():
        return start_notebook(actor, actor.project(given.get("project", "")), given.get("profile", "")).pk


@_door
def stop(given: QueryDict) -> object:
    if notebook := all_notebooks().filter(pk=given.get("notebook", "")).first():
        owner = Actor(notebook.user, notebook.tenant)
        with owner.scope():
            stop_notebook(owner, notebook)
    return None


urlpatterns = [
    path(f"{names.BACKCHANNEL}/{view.__name__}", view, name=f"hub-{view.__name__}")
    for view in (roster, dress, redeem, whoami, choices, start, stop)
]
