"""Keeping an attempt from being sent, whether to Slurm or to a member."""

from collections.abc import Collection

from scheduling.actions import states
from scheduling.models import Attempt
from scheduling.site.catching_up import HELD, catching_up, found_for
from tenants.actions.requests import finish_request, postpone_requests
from tenants.models import ChangeRequest


def keep_waiting(attempt: Attempt, request: ChangeRequest, reason: str, **details: object) -> None:
    states.show_attempt(attempt, Attempt.State.QUEUED, reason, **details)
    postpone_requests([request], reason)


class RestoreGuard:
    """For a batch of attempts, whose workloads may have been sent after the backup was taken."""

    def __init__(self, attempt_ids: Collection[int]) -> None:
        self._restored = catching_up()
        self._sent_before = found_for(Attempt.objects.filter(pk__in=list(attempt_ids)))

    def holds_back(self, attempt: Attempt, request: ChangeRequest) -> bool:
        """If so, it has made the attempt wait, or ended it as the earlier job ended."""
        workload, twin = attempt.workload, self._sent_before.get(attempt.workload_id)
        if self._restored and workload.created_at < self._restored.restored_at:
            keep_waiting(attempt, request, HELD)
        elif twin is None:
            return False
        elif not twin.finished:
            goes_on = f"It goes on as {twin}, which was sent before Moorage was restored."
            keep_waiting(attempt, request, goes_on)
        else:
            ran = f"It ran as {twin}, which was sent before Moorage was restored."
            states.end_attempt(attempt, twin.cause, ran, exit_code=twin.exit_code)
            finish_request(request, ran)
        return True
