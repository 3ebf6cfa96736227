"""What submitting would do, by the same cycle that would do it."""

from dataclasses import dataclass

from django.utils import timezone
from django_scopes import scopes_disabled

from scheduling.actions.drafting import Drafter
from scheduling.actions.placing import estimate_of, outlooks
from scheduling.keeping import Keeping
from scheduling.models import Workload
from scheduling.placement.cycle import decide
from scheduling.placement.verdicts import Verdict, verdicts_of
from scheduling.reading.fleet import Fleet
from scheduling.reading.queue import Queue
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.models import Project


@dataclass(frozen=True)
class Preview:
    workload: Workload  # not saved
    refusal: str  # why it can never run; empty when it can
    outlook: str
    cluster: str | None
    verdicts: tuple[Verdict, ...]


def preview_workload(
    actor: Actor, project: Project, submission: Submission, kept: Keeping | None = None
) -> Preview:
    """Nothing is queued, and a request that can never run is not an error."""
    actor.require("submit_work", project)
    with scopes_disabled():
        queue = Queue(Fleet(timezone.now()), [project], one_cycle=True)
    draft = Drafter(actor, queue).draft(project, submission, kept)
    workload = draft.workload
    with scopes_disabled():
        queue.add(workload, draft.dependencies, even_if_held=True)
        decisions = decide(queue.snapshot(), queue.fleet.now.timestamp())
    decision = next(decision for decision in decisions if decision.job.id == workload.pk)
    verdicts = tuple(verdicts_of(decision, queue.fleet.pools))
    chosen = next((verdict for verdict in verdicts if verdict.chosen), None)
    if draft.refusal:
        return Preview(workload, draft.refusal, draft.refusal, None, verdicts)
    if chosen and workload.pk not in queue.holds:
        workload.estimated_start = estimate_of(decision)
        return Preview(
            workload, "", f"It would go to {chosen.cluster}: {chosen.reason}.", chosen.cluster, verdicts
        )
    reason, workload.estimated_start = outlooks(queue, [] if workload.pk in queue.holds else [decision])[
        workload.pk
    ]
    return Preview(workload, "", reason or "", None, verdicts)
