from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import reverse

from scheduling.actions.policy import set_tier_times
from scheduling.models import TierPolicy
from scheduling.reading.terms import tier_times
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import link, table
from tenants.tiers import Tier

UNITS = (("d", 24 * 3600), ("h", 3600), ("min", 60), ("s", 1))


def _duration(seconds: int) -> str:
    parts = []
    for unit, size in UNITS:
        count, seconds = divmod(seconds, size)
        if count:
            parts.append(f"{count} {unit}")
    return " ".join(parts) or "None"


class TierForm(ActionForm):
    class Meta:
        labels = {
            "default_minutes": "Default run time (minutes)",
            "max_minutes": "Longest run time (minutes)",
            "grace_seconds": "Grace time (seconds)",
            "min_run_seconds": "Minimum run time (seconds)",
        }


@admin.register(TierPolicy)
class TierAdmin(ActionAdmin):
    """A tier has a row only once it has been edited, so these pages find tiers by name."""

    form = TierForm
    fields = ["tier", *TierForm.Meta.labels]
    fixed_fields = ["tier"]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        rows = (
            (
                link(reverse("admin:scheduling_tierpolicy_change", args=[tier.value]), tier.capitalize()),
                _duration(times.default_minutes * 60),
                _duration(times.max_minutes * 60),
                _duration(times.grace_seconds),
                _duration(times.min_run_seconds),
            )
            for tier, times in tier_times().items()
        )
        headers = ["Tier", "Default run time", "Longest run time", "Grace time", "Minimum run time"]
        context = {"title": "Tiers", "opts": self.opts, "tiers": table(headers, rows)}
        return TemplateResponse(
            request, "admin/moorage/tiers.html", self.admin_site.each_context(request) | context
        )

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> TierPolicy | None:
        if object_id not in tuple(Tier):
            return None
        # Never saved. Its key only makes the admin's links.
        return TierPolicy(pk=object_id, tier=object_id, **asdict(tier_times()[Tier(object_id)]))

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        set_tier_times(actor, Tier(form.instance.tier), **form.edits)
