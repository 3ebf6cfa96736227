import secrets
from collections import Counter
from dataclasses import asdict

from django import forms
from django.contrib import messages
from django.db.models import Q, Sum
from django.db.models.functions import Lower
from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from federation.charts import traces
from federation.models import Machine
from inference.models import Spending
from portal.pages.door import PageRequest, page
from portal.pages.fields import translated
from portal.pages.forms import Form
from portal.pages.listing import Filter, Sort, listing, project_filter
from portal.pages.moves import moves_context
from portal.pages.serving.spending import tally_of
from scheduling.actions.stopping import cancel_workload, may_cancel
from scheduling.actions.submitting import resubmit_workload
from scheduling.holding import AT_WORK
from scheduling.models import Attempt, Workload
from scheduling.output import MOST_BYTES, STREAMS, read_output
from scheduling.readings import readings_of
from scheduling.submission import Submission
from scheduling.visibility import find_workload, visible_workloads
from tenants.ledger import visible_usage
from tenants.models.usage import OF_JOBS
from tenants.tiers import TIER_CHOICES

ACTIVE = "active"
MOST_JOB_ID_DIGITS = 10
IN_STATE = {ACTIVE: Q(ended_at=None), Workload.State.RUNNING: Q(state__in=AT_WORK)}
STATES = Filter(
    "state",
    _("State"),
    _("Any state"),
    [(ACTIVE, _("Active")), *translated(Workload.State.choices)],
    lambda state: IN_STATE.get(state, Q(state=state)),
)
TIERS = Filter("tier", _("Tier"), _("Any tier"), translated(TIER_CHOICES))
SORTS = (
    Sort("name", _("Workload"), Lower("name")),
    Sort("state", _("State")),
    Sort("tier", _("Tier")),
    Sort("gpus", _("GPUs"), descending=True),
    Sort("cluster", _("Cluster"), "cluster__name"),
    Sort("submitted", _("Submitted"), "created_at", descending=True),
)


class OutputForm(Form):
    offset = forms.IntegerField(required=False, min_value=-(2**62), max_value=2**62)
    limit = forms.IntegerField(required=False, min_value=1, max_value=MOST_BYTES)
    stream = forms.ChoiceField(choices=[(name, name) for name in STREAMS], required=False)
    attempt = forms.IntegerField(required=False, min_value=1)
    task = forms.IntegerField(required=False, min_value=0)


class ResubmitForm(Form):
    key = forms.CharField(max_length=200, required=False)


def _with_id(word: str) -> Q:
    is_job_id = word.isdecimal() and len(word) <= MOST_JOB_ID_DIGITS
    return Q(pk=word) | Q(slurm_job_id=int(word)) if is_job_id else Q(pk=word)


def in_reservation(reservation_id: str) -> Q:
    # A job sent straight to Slurm names it only on its attempt.
    sent = Attempt.objects.filter(reservation=reservation_id).values("workload")
    return Q(reservation=reservation_id) | Q(pk__in=sent)


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    actor, reservation = request.actor, request.GET.get("reservation", "")
    filters = [
        STATES,
        project_filter(actor.projects().order_by("name")),
        TIERS,
        # Only a reservation's page leads here, so there is nothing else to offer.
        Filter(
            "reservation",
            gettext("Reservation"),
            gettext("Any reservation"),
            [(reservation, reservation)],
            in_reservation,
            closed=False,
        ),
    ]
    workloads = visible_workloads(actor).defer("submission")
    context = {
        "page": listing(
            request,
            workloads,
            search=["name", "user__email", _with_id],
            filters=filters,
            sorts=SORTS,
            sorted_by="-submitted",
        ),
        "may_submit": actor.projects("submit_work").exists(),
    }
    return render(request, f"pages/workloads/{'list' if request.htmx else 'index'}.html", context)


def _gpus_context(workload: Workload, attempts: list[Attempt]) -> dict[str, object]:
    readings = readings_of(workload)
    nodes = [node for attempt in attempts for node in attempt.held]
    read = Machine.objects.filter(cluster=workload.cluster_id, name__in=nodes).exclude(metrics_url="")
    return {
        "readings": readings,
        "traces": traces(readings.samples, workload.ended_at or timezone.now()),
        "show_gpus": readings.samples or read.exists(),
    }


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
        "latest": next((a for a in reversed(attempts) if a.aside != Attempt.Aside.INCOMING), None),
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
        **moves_context(actor, workload),
        **_gpus_context(workload, attempts),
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
    messages.success(
        request, gettext("This is a new workload, from the same request as %(id)s.") % {"id": original}
    )
    return redirect("workload", workload.pk)
