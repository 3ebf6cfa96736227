from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils import timezone
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget

from federation.charts import traces
from scheduling.actions.idling import set_idle_policy
from scheduling.models.telemetry import IdlePolicy, IdleSpell
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm, ReadOnlyAdmin
from tenants.admin.cells import NOTHING, link, page_url, state_column, time_column, when
from tenants.tiers import TIER_CHOICES

ONLY_ROW = "1"
WARNING = "Replicas and notebooks have rules of their own. A GPU that can't be read is never idle."
RECLAIMING = "Arrays, and work in its project's own reservation, are never reclaimed."


class IdlePolicyForm(ActionForm):
    reclaim_tiers = forms.MultipleChoiceField(
        choices=TIER_CHOICES,
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="The rest are only warned.",
    )


@admin.register(IdlePolicy)
class IdlePolicyAdmin(ActionAdmin):
    """One page, which shows the policy in force."""

    form = IdlePolicyForm
    fieldsets = [
        ("Warning", {"description": WARNING, "fields": ["enabled", "threshold", "warn_minutes"]}),
        (
            "Reclaiming",
            {"description": RECLAIMING, "fields": ["reclaim", "reclaim_minutes", "reclaim_tiers"]},
        ),
    ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return self.changeform_view(request, ONLY_ROW, "", {"show_save_and_continue": False})

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        return IdlePolicy.in_force() if object_id == ONLY_ROW else None

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        set_idle_policy(actor, **form.edits)


@admin.register(IdleSpell)
class IdleSpellAdmin(ReadOnlyAdmin):
    list_display = ["name", "status", "tenant", "owner", "cluster", "gpus", "idle_since", "reclaimed_from"]
    list_select_related = [
        "attempt__cluster",
        "attempt__workload__project__tenant",
        "attempt__workload__user",
    ]
    list_filter = ["state"]
    search_fields = ["attempt__workload__id__exact", "attempt__workload__project__tenant__slug__exact"]
    search_help_text = "A workload's id, or a tenant's slug"
    ordering = ["-ended_at", "-idle_gpus", "-id"]  # those that haven't ended come first
    fields = [
        *("work", "status", "tenant", "owner", "cluster", "gpus", "idle_since", "warned", "mailed"),
        *("reclaimed_from", "ended", "history"),
    ]

    status = state_column()
    idle_since = time_column("since", "idle since")
    warned = time_column("warned_at", "warned")
    mailed = time_column("mailed_at", "mailed")
    ended = time_column("ended_at", "ended")

    @admin.display(description="workload")
    def name(self, spell: IdleSpell) -> str:
        return f"{spell.attempt.workload.name[:60]} ({spell.attempt.workload_id})"

    @admin.display(description="workload")
    def work(self, spell: IdleSpell) -> str:
        return link(page_url(spell.attempt.workload), self.name(spell))

    def tenant(self, spell: IdleSpell) -> str:
        return spell.attempt.workload.project.tenant.slug

    def owner(self, spell: IdleSpell) -> str:
        user = spell.attempt.workload.user
        return user.email if user else spell.attempt.unix_user or NOTHING

    def cluster(self, spell: IdleSpell) -> str:
        return spell.attempt.cluster.name

    @admin.display(description="idle GPUs", ordering="idle_gpus")
    def gpus(self, spell: IdleSpell) -> str:
        return f"{spell.idle_gpus:,} of {spell.held_gpus:,}"

    @admin.display(description="to be reclaimed")
    def reclaimed_from(self, spell: IdleSpell) -> str:
        return when(None if spell.ended_at else spell.reclaim_at)

    def history(self, spell: IdleSpell) -> str:
        drawn = traces(list(spell.attempt.samples.all()), spell.attempt.ended_at or timezone.now())
        return render_to_string("parts/traces.html", {"traces": drawn}) if drawn else NOTHING
