"""Imported accounting, and the ledger's checks against Slurm."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Count, Min
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from unfold.decorators import action
from unfold.widgets import UnfoldAdminFileFieldWidget, UnfoldAdminSelectWidget, UnfoldAdminTextInputWidget

from billing.actions.history_accounts import assign_account
from billing.actions.history_checks import accept_difference, ask_for_checks
from billing.actions.history_imports import import_sacct
from billing.history.columns import FORMAT
from billing.models.history import LedgerCheck, LedgerDifference, SlurmAccount
from federation.models import Cluster
from tenants.access import Actor
from tenants.admin.base import LongListAdmin, ReadOnlyAdmin, show_refusal, staff_actor
from tenants.admin.cells import NOTHING, link, list_url, page_url, state_column, time_column, when
from tenants.admin.operations import Operation, ReasonForm
from tenants.errors import Refused
from tenants.models import Project

STANDING = LedgerDifference.State.STANDING


def _text(help_text: str) -> forms.CharField:
    return forms.CharField(required=False, widget=UnfoldAdminTextInputWidget, help_text=help_text)


def _choice(choices: Any, help_text: str = "", *, required: bool = False) -> forms.ChoiceField:
    return forms.ChoiceField(
        choices=choices, required=required, widget=UnfoldAdminSelectWidget, help_text=help_text
    )


class SacctForm(forms.Form):
    file = forms.FileField(
        widget=UnfoldAdminFileFieldWidget, help_text="Text, JSON, CSV or .xlsx. It may be gzipped."
    )
    cluster = _choice(
        lambda: [("", "Choose"), *Cluster.including_removed.values_list("name", "name")], required=True
    )
    zone = _text("Of the file's times, such as Europe/Oslo. Empty is that of the last import, or UTC.")
    columns = _text("sacct's --format, if the file has no header.")
    date_order = _choice([("", "As the file shows"), ("dmy", "Day first"), ("mdy", "Month first")])
    repeated_hour = _choice(
        [("", "Refuse the file"), ("first", "The first"), ("second", "The second")],
        "For a job in the hour that daylight saving repeats, when Elapsed doesn't say which.",
    )


class CheckForm(forms.Form):
    cluster = _choice(lambda: [("", "Every cluster"), *Cluster.objects.values_list("name", "name")])
    month = _text("Such as 2026-03. Empty is the days since the last check.")


class AssignForm(forms.Form):
    project = forms.ModelChoiceField(
        Project.objects.none(), widget=UnfoldAdminSelectWidget, empty_label="Choose"
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        field = self.fields["project"]
        assert isinstance(field, forms.ModelChoiceField)
        field.queryset = Project.objects.select_related("tenant")


def _ask(
    page: ReadOnlyAdmin, request: HttpRequest, kind: type[forms.Form], act: Callable[..., str], **words: str
) -> HttpResponse:
    """An operation's page, for a whole list. The action keeps its own transactions."""
    form = kind(request.POST, request.FILES) if request.method == "POST" else kind()
    if form.is_valid():
        try:
            messages.success(request, act(staff_actor(request), **form.cleaned_data))
        except Refused as refusal:
            show_refusal(form, refusal)
        else:
            return redirect(list_url(page.model))
    context = {"opts": page.opts, "form": form, "back": list_url(page.model), **words}
    return TemplateResponse(
        request, "admin/moorage/confirm.html", page.admin_site.each_context(request) | context
    )


def _import(actor: Actor, file: Any, **options: str) -> str:
    done = import_sacct(actor, file.read, **options)
    reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in done.reasons.items())
    return " ".join(
        [
            f"Imported {done.imported:,} jobs, of which {done.unassigned:,} wait for a project.",
            f"Skipped {done.skipped:,}{f': {reasons}' * bool(reasons)}. Times were read in {done.zone}.",
            *done.notes,
        ]
    )


class AssignedFilter(admin.SimpleListFilter):
    title = parameter_name = "assigned"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("no", "No"), ("yes", "Yes")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(project__isnull=self.value() == "no") if self.value() else queryset


@admin.register(SlurmAccount)
class SlurmAccountAdmin(ReadOnlyAdmin):
    list_display = ["account", "cluster", "assigned_to", "jobs", "gpu_hours", "cpu_hours", "since", "until"]
    fields = list_display
    list_select_related = ["cluster", "project__tenant"]
    list_filter = ["cluster", AssignedFilter]
    search_fields = ["name"]
    actions_list = ["upload"]
    actions_detail = ["assign"]

    since = time_column("first_start", "first start")
    until = time_column("last_end", "last end")

    @admin.display(ordering="name")
    def account(self, row: SlurmAccount) -> str:
        return row.name or "(no account)"

    @admin.display(description="project", ordering="project")
    def assigned_to(self, row: SlurmAccount) -> str:
        return link(page_url(row.project), row.project) if row.project else "Not assigned"

    @admin.display(description="GPU-hours", ordering="gpu_seconds")
    def gpu_hours(self, row: SlurmAccount) -> str:
        return f"{row.gpu_seconds / 3600:,.1f}"

    @admin.display(description="CPU-hours", ordering="cpu_seconds")
    def cpu_hours(self, row: SlurmAccount) -> str:
        return f"{row.cpu_seconds / 3600:,.1f}"

    @action(description="Import sacct output", icon="upload")
    def upload(self, request: HttpRequest) -> HttpResponse:
        effect = (
            "Finished jobs enter the ledger, or wait here until their account has a project. Steps, and jobs "
            f"that Moorage has, are skipped. The best file is from sacct -aXDP, with these columns: "
            f"{FORMAT.replace(',', ', ')}."
        )
        return _ask(
            self, request, SacctForm, _import, title="Import sacct output", label="Import", effect=effect
        )

    @Operation(
        label="Assign",
        icon="move_down",
        question="Assign {} to a project?",
        effect="Its jobs enter the ledger as that project's, as do later imports. It can't be undone.",
        form=AssignForm,
        offered=lambda row: row.project is None,
    )
    def assign(self, actor: Actor, row: SlurmAccount, project: Project) -> str:
        assign_account(actor, row, project)
        return f"The jobs of {row} are in the ledger as {project}'s."


@admin.register(LedgerCheck)
class LedgerCheckAdmin(LongListAdmin):
    list_display = ["asked", "cluster", "outcome", "since", "until", "jobs", "differing"]
    fields = [*list_display, "error", "finished"]
    list_select_related = ["cluster"]
    list_filter = ["state", "cluster"]
    actions_list = ["check_now"]

    outcome = state_column()
    asked = time_column("created_at", "asked")
    finished = time_column("finished_at", "finished")
    since = time_column("start", "from")
    until = time_column("end", "to")

    @admin.display(description="differences")
    def differing(self, row: LedgerCheck) -> str:
        url = list_url(LedgerDifference, cluster__id__exact=row.cluster_id, state__exact=STANDING)
        return link(url, f"{row.differences:,}") if row.differences else NOTHING

    @action(description="Check now", icon="fact_check")
    def check_now(self, request: HttpRequest) -> HttpResponse:
        def ask(actor: Actor, **given: str) -> str:
            names = ", ".join(check.cluster.name for check in ask_for_checks(actor, **given))
            return f"Asked for a check of {names}."

        effect = "Each cluster's site worker compares the ledger with Slurm's accounting, job by job."
        return _ask(
            self, request, CheckForm, ask, title="Check the ledger now?", label="Check", effect=effect
        )


@admin.register(LedgerDifference)
class LedgerDifferenceAdmin(LongListAdmin):
    list_display = ["slurm_job_id", "cluster", "tenant", "project", "meter", "ledger", "slurm", "outcome"]
    fields = [*list_display, "since", "until", "source", "found", "reason"]
    list_select_related = ["cluster", "tenant"]
    list_filter = ["state", "cluster", "tenant"]
    actions_detail = ["accept"]

    outcome = state_column()
    since = time_column("start", "start")
    until = time_column("end", "end")
    found = time_column("found_at", "found")

    @admin.display(description="in the ledger")
    def ledger(self, row: LedgerDifference) -> str:
        return f"{row.in_ledger.normalize():,f}"

    @admin.display(description="in Slurm")
    def slurm(self, row: LedgerDifference) -> str:
        return f"{row.in_slurm.normalize():,f}"

    @Operation(
        label="Accept",
        icon="check",
        question="Accept the difference in {}?",
        effect="The ledger stays as it is. The difference is reported again only if its figures change.",
        form=ReasonForm,
        offered=lambda row: row.state == STANDING,
    )
    def accept(self, actor: Actor, row: LedgerDifference, reason: str) -> str:
        accept_difference(actor, row, reason)
        return "The difference is accepted."


def ledger_troubles(now: datetime) -> Iterator[list[object]]:
    """For the overview's list of what needs a person."""
    standing = LedgerDifference.objects.filter(state=STANDING).values_list("cluster", "cluster__name")
    for pk, name, count, since in standing.order_by("cluster__name").annotate(Count("pk"), Min("found_at")):
        url = list_url(LedgerDifference, cluster__id__exact=pk, state__exact=STANDING)
        trouble = f"It differs from Slurm's accounting for {count:,} job{'s' * (count > 1)}."
        yield [link(url, f"Ledger of {name}"), trouble, when(since)]
    finished = LedgerCheck.objects.filter(cluster__in=Cluster.objects.all(), finished_at__isnull=False)
    for check in (
        finished.select_related("cluster").order_by("cluster_id", "-finished_at").distinct("cluster_id")
    ):
        if check.state == LedgerCheck.State.FAILED:
            name = link(page_url(check), f"Ledger of {check.cluster}")
            yield [name, f"Its last check failed: {check.error[:200]}", when(check.finished_at)]
    unknown = SlurmAccount.objects.filter(project=None).count()
    if unknown:
        url = list_url(SlurmAccount, assigned="no")
        yield [link(url, "Imported accounts"), f"Without a project: {unknown:,}.", NOTHING]
