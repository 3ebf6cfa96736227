from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from federation.actions.folders import usable_folders
from federation.slurm.file_names import name_as_text, path_as_text
from portal.pages.door import PageRequest, page
from portal.pages.files.addresses import folder_url, place_asked, query_of
from portal.pages.listing import Filter, Sort, listing, project_filter
from scheduling.files import browsing
from scheduling.files.places import Place, areas_of, attempts_with_folders
from scheduling.files.responses import attachment
from scheduling.models import Attempt
from tenants.errors import Forbidden, Refused

AREA_LABELS = {"directory": _("Working folder"), "output": _("Logs"), "state": _("State")}
KINDS = [("folder", _("Folders")), ("file", _("Files"))]
RECENT_WORKLOADS = 8


def _places(request: PageRequest) -> HttpResponse:
    projects = request.actor.projects("submit_work")
    folders = listing(
        request,
        usable_folders().filter(project__in=projects),
        search=["project__name", "project__slug", "volume__name"],
        filters=[
            Filter("in", _("Project"), _("Any project"), project_filter(projects).choices, "project__slug")
        ],
        sorts=[Sort("folder", _("Folder"), "project__name"), Sort("used", _("Used"), "used_bytes", True)],
    )
    own = attempts_with_folders().filter(workload__user=request.actor.user, workload__project__in=projects)
    recent = {a.workload_id: a.workload for a in own.order_by("-id")[:RECENT_WORKLOADS]}
    return render(request, "pages/files/places.html", {"page": folders, "workloads": recent.values()})


def _views_of(place: Place) -> dict[str, Any]:
    """A workload's other folders, and its other attempts'."""
    if place.attempt is None:
        return {}
    attempts = attempts_with_folders().filter(workload=place.attempt.workload)
    attempts = attempts.exclude(Q(aside=Attempt.Aside.INCOMING) & ~Q(pk=place.attempt.pk))
    return {
        "areas": [
            (AREA_LABELS[area], folder_url(place, area=area), area == place.area)
            for area in areas_of(place.attempt)
        ],
        # Those on one cluster share their folders.
        "clusters": [
            (a.cluster, folder_url(place, attempt=str(a.number)), a.cluster == place.attempt.cluster)
            for a in {a.cluster_id: a for a in attempts}.values()
        ],
    }


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    if not (request.GET.get("project") or request.GET.get("workload")):
        return _places(request)
    place, parts = place_asked(request), browsing.parts_of(request.GET.get("path", ""))
    path = path_as_text(parts)
    context: dict[str, Any] = {
        "place": place,
        "root": place.root,
        "path": path,
        "top": folder_url(place),
        "where": query_of(place),
        "here": query_of(place, path),
        "crumbs": [
            (name_as_text(p), folder_url(place, path_as_text(parts[:n]))) for n, p in enumerate(parts, 1)
        ],
        "most": browsing.MOST_ENTRIES,
        **_views_of(place),
    }
    try:
        found = browsing.list_folder(place, path, search=request.GET.get("q", "")[:200])
    except Refused as error:
        return render(request, "pages/files/folder.html", context | {"error": error}, status=error.status)
    context["cut_short"] = bool(found.more_after)
    context["page"] = listing(
        request,
        sorted(found.entries, key=lambda entry: (entry.kind != "folder", entry.name.casefold())),
        search=["name"],
        filters=[Filter("kind", _("Kind"), _("Any kind"), KINDS)],
        sorts=[
            Sort("name", _("Name")),
            Sort("size", _("Size"), descending=True),
            Sort("modified", _("Modified"), "modified_at", descending=True),
        ],
        size=50,
    )
    return render(request, "pages/files/folder.html", context)


@page("GET")
def download(request: PageRequest) -> StreamingHttpResponse:
    file = browsing.download(place_asked(request), request.GET.get("path", ""))
    return attachment(request, request.actor, file)


@contextmanager
def telling(request: PageRequest) -> Iterator[None]:
    """A file that someone else has just deleted is no reason for a page of 404."""
    try:
        yield
    except Refused as error:
        if isinstance(error, Forbidden) and error.field != "path":
            raise
        messages.error(request, str(error))


def path_in(request: PageRequest, name: str) -> str:
    if len(browsing.parts_of(name)) != 1:
        raise Refused(gettext("Give one name, with no slash in it."))
    return f"{request.GET.get('path', '')}/{name}"


@page("POST")
def make_folder(request: PageRequest) -> HttpResponse:
    place = place_asked(request)
    with telling(request):
        made = browsing.make_folder(place, path_in(request, request.POST.get("name", "").strip()))
        messages.success(request, gettext("The folder %(name)s is made.") % {"name": made})
    return redirect(folder_url(place, request.GET.get("path", "")))


@page("POST")
def delete(request: PageRequest) -> HttpResponse:
    place, name = place_asked(request), request.POST.get("name", "")
    with telling(request):
        browsing.delete(request.actor, place, path_in(request, name), recursive="recursive" in request.POST)
        messages.success(request, gettext("%(name)s is deleted.") % {"name": name})
    return redirect(folder_url(place, request.GET.get("path", "")))
