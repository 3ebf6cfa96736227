from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Case, Q, When
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from portal.pages.availability import calendar_for
from portal.pages.booking_form import BookingForm
from portal.pages.door import PageRequest, page
from portal.pages.forms import DATES, Form
from scheduling.actions.reserving import (
    book_reservation,
    cancel_reservation,
    find_reservation,
    visible_reservations,
)
from scheduling.models import Attempt, Reservation
from scheduling.models.reservations import unfinished
from scheduling.reading.diary import Diary
from scheduling.reading.fleet import Fleet
from scheduling.visibility import visible_workloads
from tenants import slurm_names
from tenants.models import Project
from tenants.standing import standing

PAGE_SIZE = 10


class CalendarForm(Form):
    """The week that is shown, for which project, and the day that was picked in it."""

    first = forms.DateField(label="Week from", required=False, validators=DATES)
    project = forms.CharField(required=False)
    cluster = forms.CharField(required=False)
    gpu_model = forms.CharField(required=False)
    day = forms.DateField(required=False, validators=DATES)


def _ways_in(row: Reservation) -> dict[str, str]:
    partition = slurm_names.model_partition(row.gpu_model)
    qos = slurm_names.booked_qos(row.cluster.name, row.project.tenant.slug)
    flags = f"-A {row.project.slurm_account} -p {partition} -q {qos} --reservation={row.slurm_name}"
    return {
        "command": f"moorage submit --project {row.project.slug} --reservation {row.pk} train.sbatch",
        "sbatch": f"sbatch {flags} train.sbatch",
    }


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    actor, now, asked = request.actor, timezone.now(), CalendarForm(request.GET).values()
    diary = Diary(Fleet(now))
    projects, managed = list(actor.projects()), list(actor.projects("manage_project"))
    form = BookingForm.posted(request, diary=diary, projects=managed)
    if form.is_valid():
        with form.showing_refusal():
            values = dict(form.cleaned_data)
            row = book_reservation(actor, actor.project(values.pop("project")), **values)
            messages.success(request, f"Booked: {row.gpus} {row.gpu_model.upper()} GPUs on {row.cluster}.")
            return redirect("reservation", row.pk)

    # Someone who is in no project sees what the tenant's regions allow.
    usual = next(iter(managed or projects), Project(tenant=request.tenant))
    project = actor.project(asked["project"]) if asked["project"] else usual
    form.suggest(project, asked["cluster"], asked["gpu_model"], asked["day"])
    soonest = Case(When(unfinished(now), then="starts")).asc(nulls_last=True)
    rows = visible_reservations(actor).order_by(soonest, "-ends", "id")
    context = {
        "calendar": calendar_for(diary, project, asked["first"], {each.pk for each in projects}),
        "asked": asked,
        "project": project,
        # The calendar is the same for projects that have the same regions.
        "projects": projects if len({each.allowed_regions for each in projects}) > 1 else [],
        "managed": managed,
        "form": form,
        "standing": standing(request.tenant, now),
        "page": Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page")),
    }
    return render(request, "pages/reservations/index.html", context, status=form.status)


@page("GET")
def detail(request: PageRequest, reservation_id: str) -> HttpResponse:
    actor = request.actor
    row = find_reservation(actor, reservation_id)
    # A job sent straight to Slurm names it only on its attempt.
    sent = Attempt.objects.filter(reservation=row.pk, workload__project=row.project).values("workload")
    inside = visible_workloads(actor).filter(Q(reservation=row) | Q(pk__in=sent)).defer("submission")
    context = {
        "reservation": row,
        "ways_in": _ways_in(row),
        "page": Paginator(inside.order_by("-created_at", "id"), PAGE_SIZE).get_page(request.GET.get("page")),
        "over": row.state in ("cancelled", "ended"),
        "may_cancel": actor.can("manage_project", row.project),
        "may_submit": actor.can("submit_work", row.project),
    }
    return render(request, f"pages/reservations/{'changing' if request.htmx else 'detail'}.html", context)


@page("POST")
def cancel(request: PageRequest, reservation_id: str) -> HttpResponse:
    row = find_reservation(request.actor, reservation_id)
    cancel_reservation(request.actor, row)
    messages.success(request, "The reservation is cancelled. Any work in it is being cancelled too.")
    return redirect("reservation", row.pk)
