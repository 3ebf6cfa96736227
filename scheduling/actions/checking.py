"""A node's check job. It runs as the operator's own user, in a reservation that keeps other work off."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from federation.actions.holds import release_node
from federation.models import Node
from scheduling.actions.house import move_in
from scheduling.actions.policy import refresh_policy
from scheduling.actions.stopping import cancel_all
from scheduling.actions.submitting import submit_workload
from scheduling.models import Incident, Maintenance, Reservation, Workload
from scheduling.models.reservations import unfinished
from scheduling.remediation.playbook import Outcome
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.errors import Refused

CHECKING = Actor(rule="a node is checked before it returns to service")
CHECK_MINUTES = 15
LONGEST = timedelta(minutes=45)  # with the time that the node takes to boot
EVERY_GPU_ANSWERS = """
wanted=$SLURM_GPUS_ON_NODE
if command -v nvidia-smi >/dev/null; then
    found=$(nvidia-smi --list-gpus | grep -c '^ *\\(GPU\\|MIG\\) ')
elif command -v rocm-smi >/dev/null; then
    found=$(rocm-smi --showid | grep -o '^GPU\\[[0-9]*\\]' | sort -u | wc -l)
else
    echo "The node runs jobs. It has neither nvidia-smi nor rocm-smi, so its GPUs were not asked."
    exit 0
fi
echo "$found of $wanted GPUs answer."
[ "$found" -ge "$wanted" ]
"""


def _book(incident: Incident, node: Node) -> None:
    """Not a node that is already set aside, nor one that no partition of a single model has."""
    now = timezone.now()
    rivals = unfinished(now) & Q(
        cluster=node.cluster_id, nodes__contains=[node.name], starts__lt=now + LONGEST
    )
    if not node.gpu_model or any(kind.objects.filter(rivals).exists() for kind in (Reservation, Maintenance)):
        return
    incident.reservation = Reservation.objects.create(
        project=move_in()[0],
        name=f"Check of {node}",
        cluster_id=node.cluster_id,
        gpu_model=node.gpu_model,
        gpus=node.gpus,
        nodes=[node.name],
        starts=now.replace(microsecond=0),
        ends=(now + LONGEST + timedelta(minutes=CHECK_MINUTES)).replace(microsecond=0),
        booked_by=str(CHECKING),
    )
    refresh_policy(CHECKING, f"{node} is set aside for its check", [incident.machine.cluster])


def begin_check(incident: Incident) -> None:
    incident.reservation = incident.check_job = None
    if node := Node.objects.filter(cluster=incident.machine.cluster_id, name=incident.machine.name).first():
        _book(incident, node)


def _submit(incident: Incident, booking: Reservation) -> Workload:
    project, user = move_in()
    submission = Submission(
        script=f"#!/bin/bash\n{incident.rule.check_script or EVERY_GPU_ANSWERS}",
        name=f"check-{incident.machine}",
        gpus=booking.gpus,
        time=str(CHECK_MINUTES),
        reservation=booking.pk,
    )
    return submit_workload(Actor(user, project.tenant), project, submission)


def follow_check(incident: Incident, holder: str) -> tuple[Outcome, str]:
    """The node is resumed only once Slurm has its reservation."""
    if (booking := incident.reservation) is None:
        return Outcome.SUCCEEDED, "Its readings are well, and it is back in service. No job could check it."
    if incident.check_job is None and booking.in_slurm:
        try:
            incident.check_job = _submit(incident, booking)
        except Refused as error:
            return Outcome.FAILED, f"Its check job was refused. {error}"
        incident.save(update_fields=["check_job"])
        release_node(incident.machine, holder)
    if (job := incident.check_job) is None or not job.finished:
        return Outcome.UNDER_WAY, ""
    if job.state == Workload.State.SUCCEEDED:
        return Outcome.SUCCEEDED, ""
    return Outcome.FAILED, f"Its check job {job} did not succeed. {job.reason}"


def end_check(incident: Incident) -> None:
    if incident.check_job and not incident.check_job.finished:
        cancel_all(CHECKING, [incident.check_job])
    now = timezone.now()
    if Reservation.objects.filter(unfinished(now), pk=incident.reservation_id or "").update(cancelled_at=now):
        refresh_policy(CHECKING, f"The check of {incident.machine} is over", [incident.machine.cluster])
