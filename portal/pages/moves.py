"""Moving a workload from its page, and what the page shows of its moves."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from federation.models import Cluster
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from scheduling.actions.moving import method_of, move_workload
from scheduling.actions.stopping import may_cancel
from scheduling.models import Move, Workload
from scheduling.moves.machine import Phase
from scheduling.progress import Stage, stages_of
from scheduling.visibility import find_workload, moves_to_show
from tenants.access import Actor
from tenants.errors import NotFound, Refused

PHASES = {
    Phase.ALLOCATE: (_("Allocate"), _("Waiting for GPUs at the destination.")),
    Phase.PREPARE: (_("Prepare"), _("Starting up at the destination, while the work goes on.")),
    Phase.COPY: (_("Copy"), _("Copying its state, while the work goes on.")),
    Phase.PAUSE: (_("Pause"), _("Stopping, to pass on the last of its state.")),
    Phase.RESUME: (_("Resume"), _("The destination is taking over.")),
    Phase.CONFIRM: (_("Confirm"), _("Checking that the destination makes progress.")),
    Phase.RELEASE: (_("Release"), _("Giving up its old GPUs.")),
}
OUTCOMES = {
    Phase.DONE: ("moved", _("Moved")),
    Phase.FAILED: ("failed", _("Failed")),
    Phase.UNDO: ("pending", _("Going back")),
}


class MoveForm(Form):
    to = forms.CharField(label=_("Destination"), required=False, max_length=100)
    cross_vendor = forms.BooleanField(required=False)


@dataclass(frozen=True, slots=True)
class ShownMove:
    move: Move

    @property
    def stages(self) -> list[tuple[StrOrPromise, Stage]]:
        return [(PHASES[stage.phase][0], stage) for stage in stages_of(self.move)]

    @property
    def outcome(self) -> tuple[str, StrOrPromise]:
        """A badge's class and its word."""
        return OUTCOMES.get(Phase(self.move.phase), ("moving", _("Moving")))

    @property
    def doing(self) -> StrOrPromise:
        return PHASES.get(Phase(self.move.phase), ("", ""))[1]

    @property
    def percent(self) -> int:
        """What changes is sent again, so more than the whole state may cross."""
        return min(100, 100 * (self.move.sent_bytes or 0) // max(self.move.state_bytes or 0, 1))


def moves_context(actor: Actor, workload: Workload) -> dict[str, Any]:
    moves = [ShownMove(move) for move in moves_to_show().filter(workload=workload).reverse()]
    method = method_of(workload)
    offered = bool(method) and not workload.finished and may_cancel(actor, workload)
    running = workload.state == Workload.State.RUNNING and not workload.cancelled_by
    regions = workload.project.allowed_regions if offered else frozenset[str]()
    return {
        "moves": moves,
        "move_method": method,
        "offers_move": offered,
        "may_move": offered and running and all(shown.move.ended_at for shown in moves),
        "destinations": Cluster.objects.filter(
            Q() if regions is None else Q(region__in=regions), kind=Cluster.Kind.SLURM
        ),
    }


@page("POST")
def move(request: PageRequest, workload_id: str) -> HttpResponse:
    workload = find_workload(request.actor, workload_id)
    try:
        move_workload(request.actor, workload, **MoveForm(request.POST).values())
    except NotFound as error:  # of the cluster, which is no reason to say that the page is missing
        raise Refused(str(error), "to") from None
    return redirect("workload", workload.pk)
