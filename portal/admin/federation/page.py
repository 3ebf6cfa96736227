from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.template.response import TemplateResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

from portal.admin.federation.clusters import cluster_cards
from portal.admin.federation.decisions import recent_placements, recent_upsets
from portal.admin.federation.links import network_of
from portal.admin.federation.queues import queues_of
from portal.admin.federation.shares import shares_of


def draw_federation() -> str:
    """Every tenant's work is in it, so draw it outside any scope, and for staff only."""
    now, cards = timezone.now(), cluster_cards()
    uses = [use for card in cards if not card.cluster.given_up_at for use in card.counted]
    context = {
        "cards": cards,
        "online": sum(card.cluster.online for card in cards),
        "gpus": sum(use.gpus for use in uses),
        "busy": sum(use.busy for use in uses),
        "network": network_of([card for card in cards if not card.cluster.is_moorage]),
        "queues": queues_of(cards, now),
        "shares": shares_of(cards, now),
        "placements": recent_placements(),
        "upsets": recent_upsets(),
    }
    return render_to_string("admin/federation/board.html", context)


@admin.site.admin_view
@require_safe
def federation_page(request: HttpRequest) -> HttpResponse:
    context = {"title": "Federation", "board": draw_federation()}
    return TemplateResponse(
        request, "admin/federation/index.html", admin.site.each_context(request) | context
    )
