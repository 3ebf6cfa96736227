"""What Moorage has decided of late. Upsets are listed apart, or placements would drown them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet
from django.urls import reverse

from scheduling.admin.workloads import ranked_verdicts
from scheduling.models import Attempt
from scheduling.placement.verdicts import Verdict
from tenants.admin.cells import page_url
from tenants.models import AuditEntry

MOST = 8
NEWEST_ATTEMPTS = 5000  # neither verdicts nor recalls have an index, and the table only grows
# A label, and a sentence that is given the entry's subject, rule and details.
AUDITED = {
    "cluster.failover": ("failover", "{subject} was given up, while {still_answering} kept answering."),
    "workload.failover": ("failover", "Workload {subject} left {cluster}, which is lost."),
    "commitment.failover": ("stand-in", "{subject} stand in for a commitment on {lost}."),
    "commitment.return": (
        "return",
        "The stand-in of {subject} is handed back, but for {still_in_use} in use.",
    ),
    "share.handed_on": ("handed on", "{subject} was handed on: {gpus} GPUs."),
    "workload.evict": ("eviction", "Workload {subject} was stopped: {rule}."),
}


@dataclass(frozen=True)
class Placement:
    attempt: Attempt
    verdicts: list[Verdict]  # the winner, and then the nearest misses


@dataclass(frozen=True)
class Upset:
    at: datetime
    label: str
    words: str
    tenant: str  # unless the words name it
    url: str


def _newest() -> QuerySet[Attempt]:
    last = Attempt.objects.order_by("-id").values_list("id", flat=True).first() or 0
    rows = Attempt.objects.filter(id__gt=last - NEWEST_ATTEMPTS)
    rows = rows.select_related("cluster", "workload__project__tenant")
    return rows.defer("tasks", "held", "nodes", "workload__submission", "workload__demands")


def recent_placements() -> list[Placement]:
    attempts = _newest().exclude(verdicts=[]).order_by("-id")[:MOST]
    return [Placement(attempt, ranked_verdicts(attempt)) for attempt in attempts]


def _recalls() -> Iterator[Upset]:
    taken_back = _newest().filter(recalled=True, started_at=None, ended_at__isnull=False)
    for attempt in taken_back.order_by("-ended_at")[:MOST]:
        assert attempt.ended_at is not None
        words = f"Workload {attempt.workload_id} was taken back from {attempt.cluster} before it started."
        url = page_url(attempt.workload)
        yield Upset(attempt.ended_at, "recall", words, attempt.workload.project.tenant.slug, url)


def _audited() -> Iterator[Upset]:
    for entry in AuditEntry.objects.filter(action__in=AUDITED).select_related("tenant")[:MOST]:
        label, sentence = AUDITED[entry.action]
        details = {name: f"{v:,g}" if isinstance(v, float) else v for name, v in entry.details.items()}
        words = sentence.format_map(
            defaultdict(lambda: "?", details, subject=entry.subject, rule=entry.actor.removeprefix("rule: "))
        )
        of_work = entry.action.startswith("workload.")
        url = (
            reverse("admin:scheduling_workload_change", args=[entry.subject]) if of_work else page_url(entry)
        )
        tenant = entry.tenant.slug if entry.tenant and entry.tenant.slug not in entry.subject else ""
        yield Upset(entry.at, label, words, tenant, url)


def recent_upsets() -> list[Upset]:
    return sorted([*_audited(), *_recalls()], key=lambda upset: upset.at, reverse=True)[:MOST]
