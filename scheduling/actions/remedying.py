"""Carrying out incidents' playbooks. A stage and what begins it are one transaction."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from federation.actions.holds import MARK, hold_node, release_node, taken_by_a_person
from federation.actions.lifecycle import set_lifecycle
from federation.actions.operations import request_operation
from federation.hardware.records import Power
from federation.models import BmcOperation, Cluster, Machine, Node, NodeHold
from federation.slurm.records import NodeState
from scheduling.actions import checking
from scheduling.actions.evicting import evict
from scheduling.actions.incidents import (
    HEALTH,
    INCIDENTS_LOCK,
    attempts_on,
    enter,
    has_work,
    holder_of,
    let_go,
    withdraw_command,
)
from scheduling.actions.signalling import course_of
from scheduling.models import Incident
from scheduling.remediation.playbook import OUT, Facts, Outcome, Remedy, Stage, Turn, turn
from scheduling.remediation.signals import OF_GPUS
from tenants.locks import lock_until_commit
from tenants.models import ChangeRequest

TO_COME_BACK = timedelta(minutes=20)
ACTIONS = {Remedy.RESET: BmcOperation.Action.RESET, Remedy.POWER_CYCLE: BmcOperation.Action.CYCLE}
COMMANDS: dict[str, Outcome] = {
    ChangeRequest.State.APPLYING: Outcome.UNDER_WAY,
    ChangeRequest.State.APPLIED: Outcome.SUCCEEDED,
    ChangeRequest.State.FAILED: Outcome.FAILED,
    ChangeRequest.State.REJECTED: Outcome.FAILED,
}


def _obstacle(incident: Incident) -> str:
    cluster = incident.machine.cluster
    if cluster.observed:
        return f"{cluster} is only observed, so the node stays in service."
    out = set(
        Incident.objects.filter(machine__cluster=cluster, stage__in=OUT).values_list("machine", flat=True)
    )
    if incident.machine_id in out:
        return "Another incident has the node out."
    most = min(cluster.most_nodes_out, cluster.nodes.count() - 1)
    if len(out) >= most and not incident.forced:
        return f"{cluster} allows {max(most, 0)} out at once, so the node stays in service for now."
    return ""


def _is_empty(incident: Incident) -> bool:
    """By a poll that began after the drain."""
    machine, cluster = incident.machine, incident.machine.cluster
    settled = incident.since + timedelta(seconds=settings.POLL_SECONDS)
    if incident.stage == Stage.EVACUATING and (cluster.last_seen_at or incident.since) < settled:
        return False
    return not has_work(machine)


def _command(incident: Incident) -> tuple[Outcome, str]:
    if incident.operation is None:
        return Outcome.FAILED, "Its command has been deleted."
    request = incident.operation.request
    outcome = COMMANDS.get(
        request.state, Outcome.UNDER_WAY if incident.operation.sent_at else Outcome.WAITING
    )
    return (
        outcome,
        f"The command was {'rejected' if request.state == 'rejected' else 'in vain'}. {request.result}",
    )


def _is_back(incident: Incident) -> bool:
    machine = incident.machine
    seen = [machine.bmc_seen_at, *[machine.gpus_seen_at] * (incident.rule.signal in OF_GPUS)]
    return machine.power == Power.ON and all(at and at > incident.since for at in seen)


def _facts(incident: Incident, now: datetime) -> Facts:
    machine, rule, stage = incident.machine, incident.rule, Stage(incident.stage)
    node = Node.objects.filter(cluster=machine.cluster_id, name=machine.name).first()
    taken = node is None or taken_by_a_person(node.state, node.reason)
    command, check, why = Outcome.WAITING, Outcome.WAITING, ""
    if stage == Stage.APPROVAL:
        command, why = _command(incident)
    elif stage == Stage.CHECKING:
        check, why = checking.follow_check(incident, holder_of(incident))
    repairs = machine.incidents.filter(operation__sent_at__gt=now - timedelta(days=1)).exclude(pk=incident.pk)
    return Facts(
        stage=stage,
        remedy=Remedy(incident.remedy),
        present=incident.present,
        switched_off=not rule.enabled,
        over=course_of(incident).is_over(rule.quiet_seconds, now.timestamp())
        or machine.lifecycle == Machine.Lifecycle.RETIRED,
        obstacle=_obstacle(incident) if stage == Stage.OPEN else "",
        taken=taken or machine.lifecycle != Machine.Lifecycle.IN_SERVICE,
        drained=node is not None and node.state != NodeState.UP and node.reason.startswith(MARK),
        empty=stage in (Stage.EVACUATING, Stage.APPROVAL) and _is_empty(incident),
        has_bmc=bool(machine.bmc_url),
        repairs=repairs.count() if stage == Stage.EVACUATING else 0,
        command=command,
        back=_is_back(incident),
        halted=stage == Stage.RECOVERING and machine.holds.filter(holder=NodeHold.EMERGENCY).exists(),
        check=check,
        why=why.strip(),
        overdue=now > incident.since + (checking.LONGEST if stage == Stage.CHECKING else TO_COME_BACK),
        in_repair=machine.lifecycle == Machine.Lifecycle.REPAIR,
    )


def _begin(incident: Incident, taken: Turn) -> None:
    machine, rule = incident.machine, incident.rule
    match taken.stage:
        case Stage.DRAINING:
            hold_node(machine, holder_of(incident), rule.name)
        case Stage.APPROVAL:
            allowed = f"The health rule {rule} needs no approval" * rule.automatic
            why = f"{incident}: {incident.finding} The node is drained and empty."
            action = ACTIONS[Remedy(incident.remedy)]
            incident.operation = request_operation(HEALTH, machine, action, reason=why, rule=allowed)
        case Stage.CHECKING:
            checking.begin_check(incident)
        case Stage.QUARANTINED:
            # Its reservation stays until the drain has reached Slurm, or other work would slip in.
            set_lifecycle(HEALTH, machine, Machine.Lifecycle.REPAIR, f"{rule}. {taken.note}")
            release_node(machine, holder_of(incident))
        case Stage.OPEN | Stage.RESOLVED:
            let_go(incident)


def _hurry(incident: Incident, now: datetime) -> None:
    patience = incident.rule.patience_seconds
    if patience is not None and now >= incident.since + timedelta(seconds=patience):
        staying = [a for a in attempts_on(incident.machine) if not a.workload.moving]
        evict(
            HEALTH,
            {a.pk: a.gpus_held for a in staying},
            f"It was stopped because {incident.machine} has a fault.",
        )


@transaction.atomic
def _advance(pk: int) -> None:
    lock_until_commit(INCIDENTS_LOCK)
    if (
        incident := Incident.objects.filter(pk=pk, ended_at=None).select_related("machine__cluster").first()
    ) is None:
        return
    now = timezone.now()
    while taken := turn(facts := _facts(incident, now)):
        if taken.stage == incident.stage:
            if taken.note != incident.note:
                Incident.objects.filter(pk=pk).update(note=taken.note)
            break
        if (
            facts.stage == Stage.APPROVAL
            and facts.command == Outcome.WAITING
            and not withdraw_command(incident)
        ):
            break
        _begin(incident, taken)
        enter(incident, *taken)
    if incident.stage == Stage.EVACUATING:
        _hurry(incident, now)
    if incident.stage == Stage.QUARANTINED and facts.drained:
        checking.end_check(incident)


def advance_incidents() -> None:
    """While a cluster doesn't answer, nothing is known of its nodes, so its playbooks wait."""
    due = Incident.objects.filter(ended_at=None, machine__cluster__state=Cluster.State.ONLINE)
    for pk in due.exclude(stage=Stage.SUSPECTED).order_by("pk").values_list("pk", flat=True):
        _advance(pk)
