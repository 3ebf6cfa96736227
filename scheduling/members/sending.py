"""Sending work to a member. An attempt's key makes one workload there, however often it is sent."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db import transaction
from django.utils import timezone

from federation.actions.members import loop_through, own_identity, reached_through
from federation.members.client import Declined
from scheduling.actions import states
from scheduling.demands import Demands
from scheduling.members.crossing import bars
from scheduling.members.driver import Json, Member
from scheduling.members.limits import Shares
from scheduling.members.requests import came_through, request_for, tier_there
from scheduling.models import Attempt, Cause
from scheduling.policy.weights import whole_gpus
from scheduling.site.holding_back import RestoreGuard, keep_waiting
from tenants.actions.requests import finish_request
from tenants.errors import Refused
from tenants.models import ChangeRequest
from tenants.standing import standing
from tenants.tiers import Tier

# Shares of a quota by model or by institution are kept for each Unix user, and a member has one for all.
UNIX_USER = "(member)"
A_CALL = 50


def note_acceptance(attempt: Attempt, remote_id: str) -> None:
    """The caller holds its workload's lock."""
    if attempt.remote_id != remote_id:
        workload, member = attempt.workload, attempt.cluster
        states.show_attempt(attempt, Attempt.State.QUEUED, f"{member} has taken it.", remote_id=remote_id)
        note = f"Attempt {attempt.number} is workload {remote_id} of {member}, which is another Moorage."
        states.update(workload, notes=[*workload.notes, note])


def _hold(attempt: Attempt, offer: Json) -> str:
    """What a cluster's own policy would hold it for."""
    project, now = attempt.workload.project, timezone.now()
    if offer["closed"]:
        return f"{attempt.cluster} takes no work just now. It says of our contract: {offer['closed']}"
    return standing(project.tenant, now).of_project(project, now).closed_because


def _obstacle(attempt: Attempt, offer: Json) -> str:
    """What has changed since it was placed."""
    workload, member, reached = attempt.workload, attempt.cluster, reached_through(offer)
    if loop_through(member.name, reached):
        return "work would go round a loop of federations"
    if (regions := workload.project.allowed_regions) is not None and member.region not in regions:
        return "its data may not go there"
    if not any(pool["gpu_model"] == attempt.gpu_model for pool in offer["pools"]):
        return f"no {attempt.gpu_model} GPUs are on offer"
    barred = bars(workload, Demands.from_json(workload.demands), workload.project, [member])
    return barred[0][1] if barred else ""


def _reject(attempt: Attempt, request: ChangeRequest, why: str) -> None:
    states.end_attempt(attempt, Cause.REJECTED, why)
    finish_request(request, why, failed=True)


@transaction.atomic
def _take_up(
    member: Member, requests: Mapping[int, ChangeRequest], offer: Json, found: Mapping[str, Json]
) -> list[tuple[Attempt, dict[str, Any]]]:
    """Mark what is about to be sent. The mark is committed before the member hears of it."""
    shares, restore, identity = Shares(member.cluster), RestoreGuard(requests), own_identity()
    pools = {pool["gpu_model"]: dict(pool) for pool in offer["pools"]}
    attempts, sending = states.locked_attempts(requests), []
    for attempt in attempts:
        request, workload = requests[attempt.pk], attempt.workload
        if (work := found.get(member.key_of(attempt))) and not attempt.remote_id:
            states.update(attempt, sent_at=attempt.sent_at or timezone.now())
            note_acceptance(attempt, work["id"])
        if attempt.remote_id:
            finish_request(request, f"Its workload {attempt.remote_id}, found by its key")
        elif attempt.ended_at or workload.cancelled_by:
            # If an earlier sending arrives even now, the next look at the member stops it.
            states.end_attempt(
                attempt, Cause.CANCELLED, f"It was cancelled before it reached {member.cluster}."
            )
            finish_request(request, "Cancelled before it was sent")
        elif restore.holds_back(attempt, request):
            pass
        elif offer["identity"] in came_through(workload):
            _reject(
                attempt, request, f"It came from {member.cluster}, and won't go round a loop of federations."
            )
        elif why := _hold(attempt, offer):
            keep_waiting(attempt, request, why)
        elif why := _obstacle(attempt, offer):
            keep_waiting(attempt, request, f"On {member.cluster}, {why}.")
        elif why := shares.take(attempt):
            keep_waiting(attempt, request, why)
        else:
            tier = tier_there(attempt, pool := pools[attempt.gpu_model])
            pool["reserved_free"] -= whole_gpus(attempt.units) * (tier == Tier.GUARANTEED)
            try:
                sending.append((attempt, request_for(attempt, tier, offer["project"], identity)))
                states.update(attempt, sent_at=timezone.now())
            except Refused as error:
                _reject(attempt, request, str(error))
    states.announce(attempt.workload for attempt in attempts)
    return sending


def _send(member: Member, attempt: Attempt, request: ChangeRequest, body: Mapping[str, object]) -> None:
    outcome: str | Declined
    try:
        outcome = member.submit(attempt, body)
    except Declined as error:
        outcome = error
    with transaction.atomic():
        (attempt,) = states.locked_attempts([attempt.pk])
        if isinstance(outcome, str):
            note_acceptance(attempt, outcome)
        if attempt.remote_id:
            finish_request(request, f"Its workload {attempt.remote_id}")
        elif isinstance(outcome, Declined) and outcome.status == 409:
            # An earlier sending, on another of its tiers, has only just arrived.
            keep_waiting(attempt, request, f"Checking whether {member.cluster} received it.")
        else:
            _reject(attempt, request, f"{member.cluster} refused the job: {outcome}")
        states.announce([attempt.workload])


def submit_work(member: Member, batch: Sequence[ChangeRequest]) -> None:
    """The first silence ends it. What is left is looked for by its key, and then sent again."""
    for first in range(0, len(batch), A_CALL):
        requests = {int(request.subject): request for request in batch[first : first + A_CALL]}
        attempts = Attempt.objects.filter(pk__in=list(requests))
        attempts.filter(unix_user="").update(unix_user=UNIX_USER)
        offer, found = member.offer(), member.work(list(attempts))
        for attempt, body in _take_up(member, requests, offer, found):
            _send(member, attempt, requests[attempt.pk], body)
