"""What site workers would record of a move, for tests whose fleet exists only as rows."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from django_scopes import scopes_disabled

from scheduling.actions import states
from scheduling.actions.advancing import advance
from scheduling.models import Attempt
from scheduling.moves.orders import Report
from tenants.models import ChangeRequest
from tests.support.rows import only_on, run

FIGURES = {"state_bytes": 256_000_000, "sent_bytes": 261_300_000, "pause_bytes": 2_600_000, "rounds": 3}


@scopes_disabled()
def running_on_hq(customer, movable="handoff", **fields):
    workload = run(only_on("hq", customer, **{"movable": movable, "gpus": 2, "gpu_model": "h100"} | fields))
    workload.attempts.update(report=Report(word="working").as_json(), directory="/work/first")
    return workload


class Sides:
    """Plays both ends of a workload's last move."""

    @scopes_disabled()
    def __init__(self, workload):
        self.workload, self.move = workload, workload.moves.last()

    @scopes_disabled()
    def _advance(self):
        ChangeRequest.objects.filter(kind="policy").update(state="applied", finished_at=timezone.now())
        advance(self.move)
        self.move.refresh_from_db()
        self.workload.refresh_from_db()
        return self

    @scopes_disabled()
    def says(self, side, word, **figures):
        report = Report(word=word, move=self.move.pk, peers=(("private-peer", 4242),), **figures)
        attempt = Attempt.objects.filter(pk=getattr(self.move, side).pk)
        attempt.update(report=report.as_json(), reported_at=timezone.now())
        return self._advance()

    @scopes_disabled()
    @transaction.atomic
    def ends(self, side, cause="cancelled", reason=""):
        (attempt,) = states.locked_attempts([getattr(self.move, side).pk])
        states.end_attempt(attempt, cause, reason)
        return self._advance()

    @scopes_disabled()
    def allocate(self):
        run(self.workload, ago=timedelta())
        Attempt.objects.filter(pk=self.move.destination_id).update(directory="/work/next")
        return self._advance()

    def copy(self):
        self.allocate().says("destination", "ready")
        return self.says("source", "copying", state_bytes=256_000_000, sent_bytes=96_000_000, rounds=1)

    def hand_over(self):
        if self.move.phase == "allocate":
            self.copy()
        self.says("source", "handed_over", pause_seconds=0.184, **FIGURES)
        return self.says("destination", "confirmed").ends("source")

    def fail_copying(self, reason="The node failed."):
        return self.copy().ends("destination", "node_failure", reason).says("source", "stayed")
