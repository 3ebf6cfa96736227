from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.utils.text import Truncator

from federation.actions.links import update_link
from federation.models import Link
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import NOTHING, time_column


@admin.register(Link)
class LinkAdmin(ActionAdmin):
    list_display = ["ends", "bandwidth", "round_trip", "trusted", "measured", "trouble"]
    list_select_related = ["one", "other"]
    search_fields = ["one__name", "other__name"]
    fields = ["ends", "gbps", "fabric", "trusted", "round_trip", "measured", "measured_from", "last_error"]
    readonly_fields = ["ends", "round_trip", "measured", "measured_from", "last_error"]

    measured = time_column("measured_at", "measured")

    @admin.display(description="between")
    def ends(self, link: Link) -> str:
        return f"{link.one} and {link.other}"

    @admin.display(ordering="gbps")
    def bandwidth(self, link: Link) -> str:
        return f"{link.gbps:,g} Gbit/s" if link.gbps else "Not stated"

    @admin.display(ordering="latency_ms")
    def round_trip(self, link: Link) -> str:
        if link.latency_ms is not None:
            return f"{link.latency_ms:,.2f} ms"
        return NOTHING if link.one.address or link.other.address else "Neither cluster has an address"

    def trouble(self, link: Link) -> str:
        return Truncator(link.last_error or NOTHING).chars(70)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        update_link(actor, form.instance, **form.edits)
