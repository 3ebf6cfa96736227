from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from federation.models import NodeHold
from scheduling.actions import emergencies
from scheduling.actions.parking import set_sleep
from scheduling.models.power import Emergency, PowerCap, PowerSignal, Sleep, SleepPolicy
from scheduling.power.sleep import Stage
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import NOTHING, badge, link, list_url, page_url, table, time_column, when
from tenants.admin.operations import Operation, ShownOnce
from tenants.errors import Conflict
from tenants.models import ChangeRequest

SLEEP_FIELDS = ["idle_minutes", "keep_awake", "boot_seconds"]


def _watts(watts: int | None, otherwise: str) -> str:
    return otherwise if watts is None else f"{watts:,} W"


def power_troubles(now: datetime) -> Iterator[list[object]]:
    for row in Emergency.objects.filter(cleared_at=None).select_related("site"):
        yield [link(page_url(row), row), f"Nothing new starts there. {row.note}", when(row.declared_at)]
    failed = PowerCap.objects.filter(operation__request__state=ChangeRequest.State.FAILED)
    for cap in failed.select_related("machine", "emergency", "operation__request"):
        if cap.operation:
            what = "set" if cap.emergency and not cap.emergency.cleared_at else "put back"
            request = cap.operation.request
            trouble = f"Its power cap could not be {what}. {request.result}"
            yield [link(page_url(request), f"Machine {cap.machine}"), trouble, when(request.finished_at)]
    for sleep in Sleep.objects.filter(stage=Stage.UNWOKEN).select_related("machine"):
        name = link(list_url(SleepPolicy), f"Machine {sleep.machine}")
        yield [name, f"It did not wake. {sleep.note}", when(sleep.since)]


class TargetForm(forms.Form):
    target_watts = forms.IntegerField(
        label="Target (W)",
        required=False,
        widget=UnfoldAdminIntegerFieldWidget,
        help_text="Empty sheds all that may be shed.",
    )


@admin.register(Emergency)
class EmergencyAdmin(ActionAdmin):
    list_display = ["site", "status", "target", "expected", "note", "declared", "cleared"]
    list_select_related = ["site"]
    search_fields = ["site__name", "reason"]
    add_fieldsets = [
        (
            None,
            {
                "fields": ["site", "target_watts", "reason"],
                "description": "Saving declares it at once: nothing new starts there, and work is stopped.",
            },
        )
    ]
    fields = readonly_fields = [*list_display, "reason", "declared_by", "cleared_by", "held", "capped"]
    actions_detail = ["retarget", "clear"]

    declared = time_column("declared_at", "declared")
    cleared = time_column("cleared_at", "cleared")

    @admin.display(description="state")
    def status(self, row: Emergency) -> str:
        return badge("resolved" if row.cleared_at else "standing")

    @admin.display(description="target")
    def target(self, row: Emergency) -> str:
        return _watts(row.target_watts, "As low as it can go")

    @admin.display(description="expected draw")
    def expected(self, row: Emergency) -> str:
        return _watts(row.watts, "Not known yet")

    @admin.display(description="nodes held")
    def held(self, row: Emergency) -> str:
        holds = NodeHold.objects.filter(holder=NodeHold.EMERGENCY, machine__rack__site=row.site_id)
        return NOTHING if row.cleared_at else f"{holds.count():,}"

    @admin.display(description="caps")
    def capped(self, row: Emergency) -> str:
        rows = (
            (
                cap.machine.name,
                _watts(cap.watts, ""),
                _watts(cap.earlier_watts, "None"),
                link(page_url(sent), sent.get_state_display()) if sent else NOTHING,
            )
            for cap in row.caps.select_related("machine", "operation__request").order_by("machine__name")
            for sent in [cap.operation.request if cap.operation else None]
        )
        return table(["Machine", "Cap", "Earlier cap", "Last command"], rows)

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Emergency:
        return emergencies.declare_emergency(actor, **form.cleaned_data)

    @Operation(
        label="Change the target",
        icon="tune",
        question="{}: change its target?",
        effect="A lower one sheds more. A higher one brings nothing back until the emergency is cleared.",
        form=TargetForm,
        offered=lambda row: not row.cleared_at,
    )
    def retarget(self, actor: Actor, row: Emergency, target_watts: int | None) -> str:
        emergencies.declare_emergency(actor, self._open(row).site, target_watts)
        return "The target is changed."

    @Operation(
        label="Clear",
        icon="power",
        question="{}: clear it?",
        effect="Its nodes are resumed, earlier caps are put back, and the work that was stopped runs again.",
        offered=lambda row: not row.cleared_at,
    )
    def clear(self, actor: Actor, row: Emergency) -> str:
        emergencies.clear_emergency(actor, self._open(row).site)
        return f"The emergency at {row.site} is cleared."

    def _open(self, row: Emergency) -> Emergency:
        if row.cleared_at:
            raise Conflict("This emergency is over.")
        return row


@admin.register(PowerSignal)
class PowerSignalAdmin(ActionAdmin):
    list_display = fields = readonly_fields = ["site", "hint", "created"]
    list_select_related = ["site"]
    search_fields = ["site__name"]
    add_fieldsets = [(None, {"fields": ["site"], "description": PowerSignal.__doc__})]
    actions_detail = ["replace", "revoke"]

    created = time_column("created_at", "made")

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> PowerSignal:
        if PowerSignal.objects.filter(site=(site := form.cleaned_data["site"])).exists():
            raise Conflict(f"{site} has a secret. Replace it on its page.")
        signal, form.instance.secret = emergencies.issue_signal(actor, site)
        return signal

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: Any = None) -> HttpResponse:
        """Shown at once: a message across a redirect would leave the secret in a cookie or the session."""
        shown = {"title": str(obj), "secret": obj.secret, "back": list_url(PowerSignal)}
        return TemplateResponse(
            request, "admin/moorage/secret.html", self.admin_site.each_context(request) | shown
        )

    @Operation(
        label="Replace", icon="key", question="{}: replace its secret?", effect="The old one stops working."
    )
    def replace(self, actor: Actor, row: PowerSignal) -> ShownOnce:
        return ShownOnce(emergencies.issue_signal(actor, row.site)[1])

    @Operation(
        label="Revoke",
        icon="block",
        question="{}: revoke its secret?",
        effect="Whatever holds it can no longer declare or clear an emergency.",
        danger=True,
    )
    def revoke(self, actor: Actor, row: PowerSignal) -> str:
        emergencies.revoke_signal(actor, row.site)
        return "The secret is revoked."


@admin.register(SleepPolicy)
class SleepPolicyAdmin(ActionAdmin):
    list_display = ["cluster", *SLEEP_FIELDS, "asleep"]
    list_select_related = ["cluster"]
    search_fields = ["cluster__name"]
    add_fieldsets = [(None, {"fields": ["cluster", *SLEEP_FIELDS]})]
    fields = ["cluster", *SLEEP_FIELDS, "machines"]
    fixed_fields = ["cluster"]
    readonly_fields = ["machines"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[SleepPolicy]:
        sleeping = Count("cluster__machines", filter=Q(cluster__machines__sleep__stage=Stage.ASLEEP))
        return super().get_queryset(request).annotate(sleeping=sleeping)

    @admin.display(description="asleep")
    def asleep(self, row: Any) -> int:
        return row.sleeping

    @admin.display(description="machines that aren't at work")
    def machines(self, row: SleepPolicy) -> str:
        rows = Sleep.objects.filter(machine__cluster=row.cluster_id).select_related("machine")
        lines = (
            (s.machine.name, s.get_stage_display(), when(s.since), s.note)
            for s in rows.order_by("machine__name")
        )
        return table(["Machine", "Stage", "Since", "Note"], lines)

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> SleepPolicy:
        return set_sleep(actor, **form.cleaned_data)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        set_sleep(actor, form.instance.cluster, **form.edits)
