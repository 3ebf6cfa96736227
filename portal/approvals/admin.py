from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Case, QuerySet, When
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from unfold.widgets import UnfoldAdminTextareaWidget

from portal.approvals import actions
from portal.approvals.effects import Effect
from portal.approvals.reading import WAITING, effects_of
from portal.approvals.rules import UNITS, create_rule, delete_rule, update_rule
from scheduling.admin.moments import MomentField
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm, LongListAdmin, staff_actor
from tenants.admin.cells import NOTHING, bullets, state_column, time_column
from tenants.admin.operations import Operation, digest_of
from tenants.models.approvals import Approval, ApprovalRule, Kind

STAFF = Actor(rule="the admin shows effects")
CELL = '<div>{}<div class="font-normal text-subtle">{}</div></div>'
APPLIED = "This is applied at once, and whoever asked is told."


class RejectForm(forms.Form):
    note = forms.CharField(
        max_length=1000, widget=UnfoldAdminTextareaWidget({"rows": 3}), help_text="Whoever asked reads it."
    )


class TermForm(forms.Form):
    expires_at = MomentField("The project expires then, whatever was asked for.")


def _effect(approval: Approval) -> Effect:
    """Kept on the row, so that the effect that is approved is the one whose lines were checked."""
    if "effect" not in vars(approval):
        vars(approval)["effect"] = effects_of(STAFF, [approval])[approval.pk]
    return vars(approval)["effect"]


def _lines(approval: Approval) -> list[str]:
    effect = _effect(approval)
    return [
        *map(str, effect.changes),
        *([f"It can't be granted. {effect.obstacle}"] if effect.obstacle else []),
    ]


@admin.register(Approval)
class ApprovalAdmin(LongListAdmin):
    list_display = ["numbered", "status", "tenant", "requester", "would_do", "decision"]
    list_filter = ["state", "desk", "kind", "tenant"]
    link_filters = ["project"]
    search_fields = ["title", "reason", "requester__email", "tenant__slug"]
    search_help_text = "Title, reason, requester or tenant"
    fieldsets = [
        (None, {"fields": ["status", "kind", "tenant", "project", "requester", "reason", "created", "desk"]}),
        ("Effect", {"fields": ["in_full"]}),
        ("Outcome", {"fields": ["decided_by", "decided", "note"]}),
    ]
    actions_detail = ["approve", "approve_until", "reject"]

    status = state_column()
    created = time_column("created_at", "asked")
    decided = time_column("decided_at", "decided")

    class Media:
        css = {"all": ["portal/approvals-admin.css"]}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Approval]:
        return super().get_queryset(request).select_related("tenant", "project__tenant", "requester")

    def get_ordering(self, request: HttpRequest) -> Sequence[Any]:
        return [Case(When(WAITING, then=0), default=1).asc(), "-id"]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        page, actor = super().get_changelist_instance(request), staff_actor(request)
        effects = effects_of(actor, page.result_list)
        for row in page.result_list:
            vars(row).update(effect=effects[row.pk], own=row.requester == actor.user)
        return page

    @admin.display(description="request")
    def numbered(self, approval: Approval) -> str:
        return format_html(CELL, approval, Truncator(approval.reason).chars(120))

    @admin.display(description="effect")
    def would_do(self, approval: Approval) -> str:
        return format_html(CELL, bullets(_lines(approval)), " ".join(_effect(approval).notes))

    @admin.display(description="changes")
    def in_full(self, approval: Approval) -> str:
        effect = _effect(approval)
        return bullets([*_lines(approval), *effect.notes, *filter(None, [approval.asked.get("description")])])

    def decision(self, approval: Approval) -> str:
        if not approval.pending or vars(approval)["own"] or _effect(approval).obstacle:
            return approval.decided_by or NOTHING
        url = reverse("admin:tenants_approval_approve", args=[approval.pk])
        context = {"approval": approval, "url": url, "seen": digest_of(_lines(approval))}
        return render_to_string("admin/moorage/approve.html", context)

    @Operation(
        label="Approve",
        icon="check",
        question="Approve request {0}?",
        effect=APPLIED,
        offered=lambda approval: approval.pending,
        lines=_lines,
    )
    def approve(self, actor: Actor, approval: Approval) -> str:
        actions.approve(actor, approval, _effect(approval).digest)
        return f"Request #{approval.pk} is approved."

    @Operation(
        label="Approve with another term",
        icon="event",
        question="Approve request {0}, with another term?",
        effect=APPLIED,
        form=TermForm,
        offered=lambda approval: approval.pending and approval.kind in (Kind.PROJECT, Kind.RENEWAL),
        lines=_lines,
    )
    def approve_until(self, actor: Actor, approval: Approval, expires_at: datetime) -> str:
        actions.approve(actor, approval, _effect(approval).digest, expires_at=expires_at)
        return f"Request #{approval.pk} is approved."

    @Operation(
        label="Reject",
        icon="close",
        question="Reject request {0}?",
        effect="Nothing changes, and whoever asked is told why.",
        form=RejectForm,
        danger=True,
        offered=lambda approval: approval.pending,
    )
    def reject(self, actor: Actor, approval: Approval, note: str) -> str:
        actions.reject(actor, approval, note)
        return f"Request #{approval.pk} is rejected."


@admin.register(ApprovalRule)
class ApprovalRuleAdmin(ActionAdmin):
    list_display = ["name", "kind", "tenant", "per", "only", "most", "total", "days"]
    list_select_related = ["tenant"]
    list_filter = ["kind", "tenant"]
    search_fields = ["name", "only", "tenant__slug"]
    autocomplete_fields = ["tenant"]
    fixed_fields = ["kind", "tenant"]
    fieldsets = [
        (None, {"fields": ["name", "kind", "tenant", "per", "only"]}),
        ("Allowance", {"fields": ["most", "total", "days"], "description": UNITS}),
    ]
    actions_detail = ["remove"]

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> ApprovalRule:
        return create_rule(actor, **form.cleaned_data)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        update_rule(actor, form.instance, **form.edits)

    @Operation(
        label="Delete",
        icon="delete",
        question="Delete the rule {0}?",
        effect="What it has approved stays. Such requests wait for a person from now on.",
        danger=True,
    )
    def remove(self, actor: Actor, rule: ApprovalRule) -> str:
        delete_rule(actor, rule)
        return f"The rule {rule} is deleted."
