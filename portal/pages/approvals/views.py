from django.contrib import messages
from django.db.models import Q
from django.db.models.functions import Lower
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _

from portal.approvals import actions
from portal.approvals.kinds import ASKS
from portal.approvals.reading import effects_of, find_approval, inbox, visible_approvals
from portal.pages.approvals.forms import FORMS, DecisionForm, TermForm
from portal.pages.approvals.present import holdings
from portal.pages.door import PageRequest, page
from portal.pages.listing import Filter, Sort, listing
from tenants.access import Actor
from tenants.actions.projects import set_expiry
from tenants.models import Project
from tenants.models.approvals import Approval, Kind

INBOX_SIZE = 10


def _projects(actor: Actor, kind: str = "") -> list[Project]:
    """Those that the actor may ask for."""
    theirs = Q(pk__in=actor.projects("submit_work")) | Q(pk__in=actor.projects("manage_project"))
    projects = actor.projects().filter(theirs)
    return list(projects.exclude(expires_at=None) if kind == Kind.RENEWAL else projects)


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    actor, projects = request.actor, _projects(request.actor)
    waiting = listing(request, inbox(actor).order_by("id"), size=INBOX_SIZE, prefix="inbox-", anchor="inbox")
    effects = effects_of(actor, waiting)
    history = listing(
        request,
        visible_approvals(actor),
        search=["title", "reason", "requester__email"],
        filters=[
            Filter("state", _("State"), _("Any state"), Approval.State.choices),
            Filter("kind", _("Kind"), _("Any kind"), Kind.choices),
        ],
        sorts=[
            Sort("title", _("Request"), Lower("title")),
            Sort("state", _("State")),
            Sort("asked", _("Asked"), "created_at", descending=True),
        ],
        anchor="history",
    )
    ends = any(project.expires_at for project in projects)
    offered: dict[str, object] = {Kind.PROJECT: True, Kind.RENEWAL: ends}
    context = {
        "waiting": waiting,
        "inbox": [(approval, effects[approval.pk]) for approval in waiting],
        "page": history,
        "kinds": [(k, form.heading, form.summary) for k, form in FORMS.items() if offered.get(k, projects)],
    }
    return render(request, "pages/approvals/index.html", context)


@page("GET", "POST")
def new(request: PageRequest, kind: str) -> HttpResponse:
    if kind not in FORMS:
        raise Http404
    actor, projects = request.actor, _projects(request.actor, kind)
    initial = {"project": projects[0].slug if projects else ""} | request.GET.dict()
    form = FORMS[kind].posted(request, actor=actor, projects=projects, initial=initial)
    if form.is_valid():
        with form.showing_refusal():
            values = dict(form.cleaned_data)
            slug, reason = values.pop("project", ""), values.pop("reason")
            approval = actions.ask(actor, ASKS[kind](**values), actor.project(slug) if slug else None, reason)
            if approval.pending:
                messages.success(request, _("Your request has been sent. You will get the answer by email."))
            else:
                messages.success(request, _("Your request was approved at once."))
            return redirect("request", approval.pk)
    context = {"form": form, "kind": kind, "holdings": holdings(actor, kind, projects)}
    return render(request, "pages/approvals/new.html", context, status=form.status)


@page("GET")
def detail(request: PageRequest, number: int) -> HttpResponse:
    actor = request.actor
    approval = find_approval(actor, number)
    context = {
        "approval": approval,
        "effect": effects_of(actor, [approval])[approval.pk],
        "may_decide": inbox(actor).filter(pk=approval.pk).exists(),
        "has_term": approval.kind in (Kind.PROJECT, Kind.RENEWAL),
        "sees_project": approval.project and actor.can("view_project", approval.project),
        "form": TermForm(),
    }
    return render(request, "pages/approvals/detail.html", context)


@page("POST")
def approve(request: PageRequest, number: int) -> HttpResponse:
    approval = find_approval(request.actor, number)
    actions.approve(request.actor, approval, **DecisionForm(request.POST).values())
    messages.success(request, _("Approved: %s") % approval.title)
    return redirect("requests")


@page("POST")
def reject(request: PageRequest, number: int) -> HttpResponse:
    approval = find_approval(request.actor, number)
    actions.reject(request.actor, approval, DecisionForm(request.POST).values()["note"])
    messages.success(request, _("Rejected: %s") % approval.title)
    return redirect("requests")


@page("POST")
def withdraw(request: PageRequest, number: int) -> HttpResponse:
    approval = find_approval(request.actor, number)
    actions.withdraw(request.actor, approval)
    messages.success(request, _("Your request is withdrawn."))
    return redirect("request", approval.pk)


@page("POST")
def term(request: PageRequest, slug: str) -> HttpResponse:
    project = request.actor.project(slug)
    set_expiry(request.actor, project, TermForm(request.POST).values()["expires_at"])
    messages.success(request, _("The project's term is saved."))
    return redirect("project", project.slug)
