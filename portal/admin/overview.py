"""The admin's front page: is the fleet well, how much of it is sold, and what needs a person."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet, Sum
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.text import Truncator

from federation.actions.gpus import unknown_gpu_models
from federation.models import Cluster, GpuModel
from portal.admin.attention import needing_attention
from portal.admin.federation.clusters import cluster_cards
from portal.admin.gpus import stock
from portal.approvals.reading import inbox
from tenants.admin.base import staff_actor
from tenants.admin.cells import NOTHING, badge, link, list_url, page_url, when
from tenants.models import Approval, ChangeRequest

MOST_REQUESTS = 8
FAILED_WITHIN = timedelta(days=7)


def _clusters() -> Iterator[list[object]]:
    for cluster in Cluster.objects.annotate(gpus=Sum("nodes__gpus", default=0)).order_by("id"):
        lacks = cluster.missing_settings and f"Its slurm.conf lacks {' '.join(cluster.missing_settings)}"
        yield [
            link(page_url(cluster), cluster),
            badge(cluster.state),
            f"{cluster.offered_gpus or cluster.gpus:,}",
            when(cluster.last_seen_at),
            Truncator(cluster.last_error or cluster.loop or lacks or NOTHING).chars(90),
        ]


def _gpus(now: datetime) -> Iterator[list[object]]:
    for model in stock(now):
        share = min(100, round(100 * model.sold / max(model.sellable, 1)))
        left = f"{model.unsold:,}" if model.unsold >= 0 else f"Oversold by {-model.unsold:,}"
        bar = render_to_string("admin/moorage/share.html", {"share": share})
        yield [model.gpu_model, f"{model.sold:,}", f"{model.sellable:,}", left, bar]


def _requests(requests: QuerySet[ChangeRequest], text: str) -> list[list[object]]:
    return [
        [link(page_url(r), f"#{r.pk}"), r.cluster, Truncator(getattr(r, text)).chars(90), when(r.created_at)]
        for r in requests.defer("changes")[:MOST_REQUESTS]
    ]


def overview(request: HttpRequest, context: dict[str, Any]) -> dict[str, Any]:
    now = timezone.now()
    pending = ChangeRequest.objects.filter(state=ChangeRequest.State.PENDING)
    failed = ChangeRequest.objects.filter(
        state=ChangeRequest.State.FAILED, finished_at__gt=now - FAILED_WITHIN
    )
    asked = inbox(staff_actor(request)).filter(desk=Approval.Desk.STAFF).order_by("id")[:MOST_REQUESTS]
    panels = [
        {
            "title": "Tenants' requests for staff",
            "headers": ["Request", "Tenant", "From", "Filed"],
            "rows": [[link(page_url(a), a), a.tenant, a.requester, when(a.created_at)] for a in asked],
            "empty": "Nobody is waiting for staff.",
            "url": list_url(Approval),
        },
        {
            "title": "Needs attention",
            "headers": ["What", "Trouble", "Since"],
            "rows": needing_attention(now),
            "empty": "No cluster has failed over, no model fails, no quota is full, and no booking is late.",
        },
        {
            "title": "Clusters",
            "headers": ["Cluster", "State", "GPUs", "Last answered", "Trouble"],
            "rows": list(_clusters()),
            "empty": "No cluster has joined yet.",
            "url": list_url(Cluster),
        },
        {
            "title": "GPUs reserved now",
            "headers": ["Model", "Sold", "Sellable", "Unsold", "Share sold"],
            "rows": list(_gpus(now)),
            "empty": "No GPUs have been found yet.",
        },
        {
            "title": "Changes to clusters that wait for approval",
            "headers": ["Request", "Cluster", "Reason", "Filed"],
            "rows": _requests(pending, "reason"),
            "empty": "Nothing is waiting.",
            "url": list_url(ChangeRequest, state__exact="pending"),
        },
        {
            "title": f"Changes that failed in the last {FAILED_WITHIN.days} days",
            "headers": ["Request", "Cluster", "Result", "Filed"],
            "rows": _requests(failed, "result"),
            "empty": "Nothing has failed.",
            "url": list_url(ChangeRequest, state__exact="failed"),
        },
        {
            "title": "GPU models that the catalogue doesn't know",
            "headers": ["Model", "Cluster"],
            "rows": [[link(page_url(model), model.name), model.cluster] for model in unknown_gpu_models()],
            "empty": "Every model is known.",
            "url": list_url(GpuModel, standing="unknown"),
        },
    ]
    return context | {"title": "Overview", "cards": cluster_cards(), "panels": panels}
