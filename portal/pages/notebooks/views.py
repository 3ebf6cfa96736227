from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from portal.notebooks import names
from portal.notebooks.actions import start_notebook, stop_notebook
from portal.notebooks.logins import issue_code
from portal.notebooks.profiles import offered_profiles
from portal.notebooks.reading import (
    find_notebook,
    link_to_hub,
    open_projects,
    visible_notebooks,
    waiting_before,
)
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.listing import Filter, Sort, listing, project_filter
from scheduling.models.notebooks import Notebook
from scheduling.reading.fleet import Fleet
from tenants.access import Actor

NEWS = timedelta(hours=24)  # for this long, the page says why the last one stopped


class NotebookForm(Form):
    project = forms.ChoiceField(
        label=_("Project"), help_text=_("Its quotas apply, and it pays for the time.")
    )
    profile = forms.ChoiceField(label=_("Profile"))

    def __init__(self, *args: Any, actor: Actor, last: Notebook | None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.projects, self.profiles = list(open_projects(actor)), offered_profiles(Fleet(timezone.now()))
        fields: Any = self.fields
        fields["project"].choices = [(project.slug, project.name) for project in self.projects]
        fields["profile"].choices = offered = [(profile.name, profile.title) for profile in self.profiles]
        if last:
            self.initial = {"project": last.workload.project.slug}
        again = last.profile if last and last.profile in dict(offered) else None
        self.initial["profile"] = again or next(iter(dict(offered)), "")


def _history(request: PageRequest) -> Any:
    return listing(
        request,
        visible_notebooks(request.actor),
        search=["workload__id", "title", "user__email"],
        filters=[
            Filter("state", _("State"), _("Any state"), Notebook.State.choices),
            project_filter(request.actor.projects(), by="workload__project__slug"),
        ],
        sorts=[
            Sort("title", _("Notebook"), "title"),
            Sort("asked", _("Asked"), "created_at", descending=True),
        ],
        sorted_by="-asked",
        anchor="history",
    )


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    actor = request.actor
    last = visible_notebooks(actor).filter(user=actor.user).first()
    live = last if last and last.ended_at is None else None
    # A refresh leaves the form as it is being filled in, unless a notebook has come or gone.
    changed = request.GET.get("live", "") != (live.pk if live else "")
    context = {
        "live": live,
        "ended": last if last and last.ended_at and last.ended_at > timezone.now() - NEWS else None,
        "before": waiting_before(live) if live and live.state == Notebook.State.QUEUED else 0,
        "link": settings.HUB_URL and link_to_hub(request.tenant),
        "page": _history(request),
    }
    if request.htmx and not changed:
        return render(request, "pages/notebooks/changing.html", context)
    if request.htmx:
        return HttpResponse(headers={"HX-Refresh": "true"})
    form = NotebookForm.posted(request, actor=actor, last=last)
    if form.is_valid():
        with form.showing_refusal():
            start_notebook(actor, actor.project(form.cleaned_data["project"]), form.cleaned_data["profile"])
            return redirect("notebooks")
    return render(request, "pages/notebooks/index.html", context | {"form": form}, status=form.status)


@page("POST")
def stop(request: PageRequest, notebook_id: str) -> HttpResponse:
    stop_notebook(request.actor, find_notebook(request.actor, notebook_id))
    return redirect("notebooks")


@page("GET")
def sign_in(request: PageRequest) -> HttpResponse:
    """A page and not a redirect: after the sign-in form, form-action would stop one to another origin."""
    if not (state := request.GET.get("state")):
        return redirect("notebooks")
    code = issue_code(request.actor, request.session.session_key or "", state)
    onward = f"{settings.HUB_URL}{names.HUB_CALLBACK}?{urlencode({'code': code, 'state': state})}"
    return render(request, "pages/notebooks/onward.html", {"onward": onward})
