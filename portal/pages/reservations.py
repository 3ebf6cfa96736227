from django import forms
from django.contrib import messages
from django.db.models import Case, When
from django.db.models.functions import Lower
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from portal.pages.asking import asking_for
from portal.pages.availability import calendar_for
from portal.pages.booking_form import BookingForm
from portal.pages.door import PageRequest, page
from portal.pages.forms import DATES, Form
from portal.pages.listing import Filter, Sort, listing
from portal.pages.workloads import SORTS as WORKLOAD_SORTS
from portal.pages.workloads import in_reservation
from scheduling.actions.reserving import (
    book_reservation,
    cancel_reservation,
    find_reservation,
    visible_reservations,
)
from scheduling.models import Reservation
from scheduling.models.reservations import unfinished
from scheduling.reading.diary import Diary
from scheduling.reading.fleet import Fleet
from scheduling.visibility import visible_workloads
from tenants import slurm_names
from tenants.models import Project
from tenants.standing import standing

PAGE_SIZE = 10
SORTS = (Sort("name", _("Reservation"), Lower("name")), Sort("starts", _("Starts"), descending=True))
PHASES = Filter(
    "phase",
    _("Time"),
    _("At any time"),
    [("coming", _("Now or to come")), ("over", _("Ended or cancelled"))],
    lambda phase: unfinished(timezone.now()) if phase == "coming" else ~unfinished(timezone.now()),
)


class CalendarForm(Form):
    """The week that is shown, for which project, and the day that was picked in it."""

    first = forms.DateField(label=_("Week from"), required=False, validators=DATES)
    project = forms.CharField(label=_("Project"), required=False)
    cluster = forms.CharField(label=_("Cluster"), required=False)
    gpu_model = forms.CharField(label=_("GPU model"), required=False)
    day = forms.DateField(label=_("Day"), required=False, validators=DATES)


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
            words = gettext("Booked: %(gpus)d %(model)s GPUs on %(cluster)s.")
            messages.success(
                request, words % {"gpus": row.gpus, "model": row.gpu_model.upper(), "cluster": row.cluster}
            )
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
        "page": listing(
            request,
            rows,
            search=["name", "id", "cluster__name", "gpu_model", "project__name"],
            filters=[PHASES],
            sorts=SORTS,
            size=PAGE_SIZE,
            anchor="booked",
        ),
        "may_ask": project.pk in asking_for(actor),
        "zone": timezone.get_current_timezone_name(),
    }
    return render(request, "pages/reservations/index.html", context, status=form.status)


@page("GET")
def detail(request: PageRequest, reservation_id: str) -> HttpResponse:
    actor = request.actor
    row = find_reservation(actor, reservation_id)
    inside = visible_workloads(actor).filter(in_reservation(row.pk), project=row.project).defer("submission")
    context = {
        "reservation": row,
        "ways_in": _ways_in(row),
        "page": listing(request, inside, sorts=WORKLOAD_SORTS, size=PAGE_SIZE),
        "over": row.state in ("cancelled", "ended"),
        "may_cancel": actor.can("manage_project", row.project),
        "may_submit": actor.can("submit_work", row.project),
    }
    return render(request, f"pages/reservations/{'changing' if request.htmx else 'detail'}.html", context)


@page("POST")
def cancel(request: PageRequest, reservation_id: str) -> HttpResponse:
    row = find_reservation(request.actor, reservation_id)
    cancel_reservation(request.actor, row)
    messages.success(request, gettext("The reservation is cancelled. Any work in it is being cancelled too."))
    return redirect("reservation", row.pk)
