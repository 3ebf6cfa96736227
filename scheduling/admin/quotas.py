from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Exists, OuterRef, QuerySet, Sum
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils import timezone
from unfold.widgets import UnfoldAdminDecimalFieldWidget, UnfoldAdminSelectWidget

from scheduling.actions.quotas import end_override, override_quota, remove_quota, set_quota
from scheduling.admin.moments import TO_THE_MINUTE, MomentField
from scheduling.models import Period, Quota, QuotaOverride
from scheduling.policy.weights import UNITS_PER_GPU
from scheduling.reading.terms import allowed, quotas_at, used_so_far
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import badge, link, page_url, table, when
from tenants.admin.operations import Operation, ReasonForm
from tenants.errors import Conflict, Refused

KIND = ["tenant", "project", "institution", "cluster", "gpu_model", "per"]
MEASURES = {"": "GPUs at once"} | {period: f"GPU-hours a {period}" for period in Period.values}
USE = ["in_force", "use", "shares", "overrides_made", "warnings_given"]
MOST_ROWS = 20


def figure(amount: Decimal | float) -> str:
    return f"{amount:,.2f}".rstrip("0").rstrip(".")


class QuotaForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["amount"] = f"{self.instance.amount.normalize():f}"


class NewQuotaForm(ActionForm):
    per = forms.ChoiceField(label="Caps", choices=MEASURES, required=False, widget=UnfoldAdminSelectWidget)

    class Meta:
        help_texts = {
            "project": "Choose a project or an institution, or neither to cap the whole tenant.",
            "institution": "It counts its people's work in all of the tenant's projects.",
        }


class OverrideForm(ReasonForm):
    amount = forms.DecimalField(
        widget=UnfoldAdminDecimalFieldWidget, help_text="In place of the quota's, and in the same unit."
    )
    expires_at = MomentField("In UTC, and within a year.", example=TO_THE_MINUTE)
    field_order = ["amount", "expires_at"]


@admin.register(Quota)
class QuotaAdmin(ActionAdmin):
    form = QuotaForm
    add_form = NewQuotaForm
    list_display = ["holder", "tenant", "measure", "reach", "in_force", "use", "gauge"]
    list_filter = ["tenant", "cluster"]
    search_fields = ["tenant__slug", "project__slug", "institution__slug", "gpu_model"]
    autocomplete_fields = ["tenant", "project", "institution"]
    add_fieldsets = [(None, {"fields": [*KIND, "amount"]})]
    fieldsets = [
        (None, {"fields": ["tenant", "holder_page", "reach", "measure", "amount"]}),
        ("Use", {"fields": USE}),
    ]
    fixed_fields = ["tenant"]
    readonly_fields = ["holder_page", "reach", "measure", *USE]
    actions_detail = ["override", "stop_override", "remove"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Quota]:
        now = timezone.now()
        overrides = QuotaOverride.objects.filter(quota=OuterRef("pk"), expires_at__gt=now)
        return quotas_at(now).annotate(overridden=Exists(overrides))

    def holder(self, quota: Quota) -> str:
        part = quota.project or quota.institution
        return f"{part._meta.model_name} {part.slug}".capitalize() if part else "The whole tenant"

    @admin.display(description="holder")
    def holder_page(self, quota: Quota) -> str:
        return link(page_url(quota.holder), self.holder(quota))

    @admin.display(description="caps")
    def measure(self, quota: Quota) -> str:
        return MEASURES[quota.per]

    @admin.display(description="counts")
    def reach(self, quota: Quota) -> str:
        return (quota.gpu_model or "All GPUs") + (f" on {quota.cluster}" if quota.cluster else "")

    @admin.display(description="amount in force")
    def in_force(self, quota: Any) -> str:
        return figure(allowed(quota)) + (f", in place of {figure(quota.amount)}" if quota.overridden else "")

    @admin.display(description="used")
    def use(self, quota: Quota) -> str:
        used, amount = used_so_far(quota, timezone.now()), allowed(quota)
        return figure(used) + (f" ({100 * used // amount}%)" if amount else "")

    @admin.display(description="")
    def gauge(self, quota: Quota) -> str:
        used, amount = used_so_far(quota, timezone.now()), allowed(quota)
        share = int(100 * used / amount) if used < amount else 100
        return render_to_string("admin/moorage/share.html", {"share": share})

    def shares(self, quota: Quota) -> str:
        if quota.per:
            return "GPU-hours aren't shared out. When they run out, every cluster's limit goes to 0."
        rows = quota.shares.values_list("cluster__name").annotate(Sum("granted"), Sum("held"))
        return table(
            ["Cluster", "GPUs", "Being given up"],
            (
                (cluster, figure(granted / UNITS_PER_GPU), figure((held - granted) / UNITS_PER_GPU))
                for cluster, granted, held in rows.order_by("cluster_id")
            ),
        )

    @admin.display(description="overrides")
    def overrides_made(self, quota: Quota) -> str:
        now = timezone.now()
        return table(
            ["State", "Amount", "Until", "Reason"],
            (
                (
                    badge("in force" if row.expires_at > now else "ended"),
                    figure(row.amount),
                    when(row.expires_at),
                    f"{row.reason} ({row.granted_by})",
                )
                for row in quota.overrides.all()[:MOST_ROWS]
            ),
        )

    @admin.display(description="warnings")
    def warnings_given(self, quota: Quota) -> str:
        return table(
            ["Given", "At", "Mail"],
            (
                (when(w.created_at), f"{w.percent}% of {figure(w.amount)}", "Due" if w.mail_due else "Sent")
                for w in quota.warnings.all()[:MOST_ROWS]
            ),
        )

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Quota:
        kind = {name: form.cleaned_data[name] for name in KIND}
        part = kind["project"] or kind["institution"]
        if kind["project"] and kind["institution"]:
            raise Refused("Choose a project or an institution, and not both.", "institution")
        if part and part.tenant != kind["tenant"]:
            raise Refused(f"It isn't one of {kind['tenant']}'s.", part._meta.model_name)
        # The action would change its amount, which is not what this page says that it does.
        if Quota.objects.filter(**kind | {"gpu_model": kind["gpu_model"].lower()}).exists():
            raise Conflict("There is already such a quota. Change its amount on its own page.")
        return self._set(actor, Quota(**kind), form.cleaned_data["amount"])

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        self._set(actor, form.instance, form.cleaned_data["amount"])

    def _set(self, actor: Actor, like: Quota, amount: Decimal) -> Quota:
        cluster = like.cluster.name if like.cluster else ""
        kind = {"per": like.per, "cluster": cluster, "gpu_model": like.gpu_model}
        return set_quota(actor, like.holder, amount, **kind)[0]

    @Operation(
        label="Override",
        icon="more_time",
        question="Override {}?",
        effect="Another amount holds until the override expires, and then the quota's own is back. "
        "It replaces any earlier override.",
        form=OverrideForm,
    )
    def override(self, actor: Actor, quota: Quota, amount: Decimal, expires_at: datetime, reason: str) -> str:
        override_quota(actor, quota, amount, expires_at, reason)
        return f"The amount is {figure(amount)} until {expires_at:%Y-%m-%d %H:%M %Z}."

    @Operation(
        label="End override",
        icon="undo",
        question="End the override of {}?",
        effect="The quota's own amount holds again from now.",
        offered=lambda quota: quota.overridden,
    )
    def stop_override(self, actor: Actor, quota: Quota) -> str:
        end_override(actor, quota)
        return f"The amount is {figure(quota.amount)} again."

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove {}?",
        effect="Its limits are taken off every cluster. Its overrides and warnings stay in the audit log.",
        danger=True,
    )
    def remove(self, actor: Actor, quota: Quota) -> str:
        remove_quota(actor, quota)
        return "The quota is removed."
