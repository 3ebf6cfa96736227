import secrets
from collections import Counter
from dataclasses import asdict

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet, Sum
from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect, render

from inference.models import Spending
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.serving.spending import tally_of
from scheduling.actions.stopping import cancel_workload, may_cancel
from scheduling.actions.submitting import resubmit_workload
from scheduling.models import Workload
from scheduling.output import MOST_BYTES, STREAMS, read_output
from scheduling.submission import Submission
from scheduling.visibility import find_workload, visible_workloads
from tenants.billing.usage import visible_usage
from tenants.models.usage import OF_JOBS

PAGE_SIZE = 25
ACTIVE = "active"
MOST_JOB_ID_DIGITS = 10


class FilterForm(Form):
    q = forms.CharField(label="Search", required=False, max_length=200)
    state = forms.ChoiceField(choices=[(ACTIVE, "Active"), *Workload.State.choices], required=False)
    project = forms.CharField(required=False)


class OutputForm(Form):
    offset = forms.IntegerField(required=False, min_value=-(2**62), max_value=2**62)
    limit = forms.IntegerField(required=False, min_value=1, max_value=MOST_BYTES)
    stream = forms.ChoiceField(choices=[(name, name) for name in STREAMS], required=False)
    attempt = forms.IntegerField(required=False, min_value=1)
    task = forms.IntegerField(required=False, min_value=0)


class ResubmitForm(Form):
    key = forms.CharField(max_length=200, required=False)


def _matching(workloads: QuerySet[Workload], q: str, state: str, project: str) -> QuerySet[Workload]:
    if q:
        named = Q(name__icontains=q) | Q(pk=q) | Q(user__email__icontains=q)
        is_job_id = q.isdecimal() and len(q) <= MOST_JOB_ID_DIGITS
        workloads = workloads.filter(named | Q(slurm_job_id=int(q)) if is_job_id else named)
    if state:
        workloads = workloads.filter(ended_at=None) if state == ACTIVE else workloads.filter(state=state)
    return workloads.filter(project__slug=project) if project else workloads


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    actor, form = request.actor, FilterForm(request.GET)
    filters = form.values()
    workloads = (
        _matching(visible_workloads(actor), **filters).defer("submission").order_by("-created_at", "id")
    )
    context = {
        "form": form,
        "filters": filters,
        "filtered": any(filters.values()),
        "page": Paginator(workloads, PAGE_SIZE).get_page(request.GET.get("page")),
        "projects": actor.projects(),
        "may_submit": actor.projects("submit_work").exists(),
    }
    return render(request, f"pages/workloads/{'list' if request.htmx else 'index'}.html", context)


@page("GET")
def detail(request: PageRequest, workload_id: str) -> HttpResponse:
    actor = request.actor
    workload = find_workload(actor, workload_id)
    attempts = list(workload.attempts.select_related("cluster"))
    asked = Submission(**workload.submission)
    ledger = visible_usage(actor).filter(OF_JOBS, workload=workload.pk).order_by()
    context = {
        "workload": workload,
        "attempts": attempts,
        "latest": attempts[-1] if attempts else None,
        "tasks": sorted(Counter(state for a in attempts[-1:] for _, state in a.tasks.values()).items()),
        # The environment's values may be secrets, so no template gets them.
        "asked": asdict(asked) | {"environment": sorted(asked.environment)},
        "dependencies": workload.dependencies.order_by("pk"),
        "usage": dict(ledger.values_list("meter").annotate(Sum("quantity"))),
        "tokens": tally_of(Spending.objects.filter(project=workload.project, key__workload=workload)),
        "may_cancel": not workload.finished and not workload.cancelled_by and may_cancel(actor, workload),
        "may_resubmit": workload.finished
        and workload.submission
        and not workload.kept
        and actor.can("submit_work", workload.project),
        "key": secrets.token_urlsafe(16),
    }
    return render(request, f"pages/workloads/{'changing' if request.htmx else 'detail'}.html", context)


@page("GET")
def output(request: PageRequest, workload_id: str) -> JsonResponse:
    workload = find_workload(request.actor, workload_id)
    query = {
        name: value for name, value in OutputForm(request.GET).values().items() if value not in (None, "")
    }
    started = workload.attempts.exclude(started_at=None).values_list("number", flat=True)
    return JsonResponse(asdict(read_output(workload, **query)) | {"attempts": list(started)})


@page("POST")
def cancel(request: PageRequest, workload_id: str) -> HttpResponse:
    workload = cancel_workload(request.actor, find_workload(request.actor, workload_id))
    return redirect("workload", workload.pk)


@page("POST")
def resubmit(request: PageRequest, workload_id: str) -> HttpResponse:
    original = find_workload(request.actor, workload_id)
    workload = resubmit_workload(request.actor, original, ResubmitForm(request.POST).values()["key"])
    messages.success(request, f"This is a new workload, from the same request as {original}.")
    return redirect("workload", workload.pk)
