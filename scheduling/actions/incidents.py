"""An incident's changes of stage, who hears of them, and what staff may do to one."""

from collections.abc import Collection

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from federation.actions.holds import release_node
from federation.hardware.gpus.tying import cards_by_slurm_index
from federation.hardware.records import Health
from federation.models import Machine, MachineEvent
from federation.signals import machines_changed
from scheduling.actions import states
from scheduling.actions.checking import end_check
from scheduling.models import Attempt, Incident, Occupancy
from scheduling.remediation.playbook import Remedy, Stage
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter, write_to_staff
from tenants.errors import Conflict
from tenants.locks import lock_until_commit
from tenants.models import ChangeRequest

INCIDENTS_LOCK = "the incidents"
HEALTH = Actor(rule="health rules")
MACHINES_BULK = ("machine__sensors", "machine__inventory", "machine__gpus")
SUBJECTS = {
    Stage.OPEN: "{}",
    Stage.APPROVAL: "Approval needed: {}",
    Stage.QUARANTINED: "Quarantined: {}",
    Stage.RESOLVED: "Resolved: {}",
}


def holder_of(incident: Incident) -> str:
    return f"incident {incident.pk}"


def _alert(incident: Incident, stage: Stage) -> None:
    again = any(earlier == stage for earlier, *_ in incident.course[:-1])
    needless = stage == Stage.APPROVAL and incident.rule.automatic
    if stage in SUBJECTS and incident.remedy != Remedy.TELL_OWNER and not (again or needless):
        link = f"{settings.URL_BASE}/admin/scheduling/incident/{incident.pk}/change/"
        body = f"{incident.machine}, on {incident.machine.cluster}: {incident.finding}\n\n{incident.note}"
        write_to_staff(SUBJECTS[stage].format(incident), body.strip(), link=link, button="See the incident")


def enter(incident: Incident, stage: Stage, note: str, actor: Actor = HEALTH) -> None:
    machine, now = incident.machine, timezone.now()
    incident.stage, incident.since, incident.note = stage.value, now, note
    incident.course = [*incident.course, [stage.value, now.isoformat(), note]]
    incident.ended_at = now if stage == Stage.RESOLVED else None
    incident.save()
    machine.events.create(
        kind=MachineEvent.Kind.INCIDENT,
        severity=Health.OK if stage == Stage.RESOLVED else Health.WARNING,
        text=f"{incident.rule}: {note or incident.finding}",
        actor=str(actor),
    )
    details = {"incident": incident.pk, "rule": incident.rule.name, "finding": incident.finding, "note": note}
    audit.record(actor, f"incident.{stage}", machine, None, cluster=machine.cluster.name, **details)
    _alert(incident, stage)
    machines_changed.send(Machine, cluster=machine.cluster)


def attempts_on(machine: Machine) -> list[Attempt]:
    running = Attempt.objects.filter(
        cluster=machine.cluster_id, ended_at=None, nodes__contains=[machine.name]
    )
    return list(running.exclude(state=Attempt.State.QUEUED))


def has_work(machine: Machine) -> bool:
    """The site's own jobs count too."""
    holdings = Occupancy.objects.filter(cluster=machine.cluster_id).values_list("holdings", flat=True).first()
    return any(node == machine.name for node, *_ in holdings or ()) or bool(attempts_on(machine))


def _tell_owners(incident: Incident, gpus: Collection[int]) -> None:
    name = incident.machine.name
    # A finding names cards, and under MIG Slurm counts slices.
    cards = incident.machine.gpu_readings
    order = cards_by_slurm_index(cards, sum(len(card.mig or ()) or 1 for card in cards))
    sliced = any(card.mig for card in cards)
    indexes = {i for i, card in enumerate(order) if card.index in gpus} if sliced else set(gpus)
    theirs = [a.pk for a in attempts_on(incident.machine) if not gpus or set(a.held.get(name, ())) & indexes]
    for attempt in states.locked_attempts(theirs):
        workload = attempt.workload
        note = f"On {name}: {incident.finding} That usually comes from the program, and not from the card."
        states.update(workload, notes=list(dict.fromkeys([*workload.notes, note])))
        if workload.user:
            post_letter(
                workload.project.tenant, [workload.user.email], f"A GPU error in {workload.name}", note
            )


def open_incident(incident: Incident, gpus: Collection[int]) -> None:
    incident.remedy = incident.rule.remedy
    enter(incident, Stage.OPEN, "")
    if incident.remedy == Remedy.TELL_OWNER:
        _tell_owners(incident, gpus)


def withdraw_command(incident: Incident) -> bool:
    """False if the site worker has already taken it up."""
    if incident.operation is None:
        return True
    unbegun = ChangeRequest.objects.filter(
        pk=incident.operation.request_id,
        state__in=[ChangeRequest.State.PENDING, ChangeRequest.State.APPROVED],
    )
    why = "The incident no longer needs it."
    return bool(unbegun.update(state=ChangeRequest.State.REJECTED, result=why, finished_at=timezone.now()))


def let_go(incident: Incident) -> None:
    end_check(incident)
    release_node(incident.machine, holder_of(incident))


def real_incidents() -> QuerySet[Incident]:
    """Not those whose signal may yet turn out to be a blip."""
    rows = Incident.objects.exclude(stage=Stage.SUSPECTED)
    return rows.select_related("machine__cluster", "rule", "operation").defer(*MACHINES_BULK)


def _current(actor: Actor, incident: Incident) -> Incident:
    actor.require_staff()
    lock_until_commit(INCIDENTS_LOCK)
    if (current := Incident.objects.filter(pk=incident.pk, ended_at=None).first()) is None:
        raise Conflict(f"The incident {incident} is over.")
    return current


@transaction.atomic
def force_incident(actor: Actor, incident: Incident) -> Incident:
    """Let its playbook begin, however many nodes are out."""
    incident = _current(actor, incident)
    if incident.stage != Stage.OPEN or incident.remedy in (Remedy.ALERT, Remedy.TELL_OWNER):
        raise Conflict(f"The incident {incident} is not waiting to take its node out.")
    incident.forced = True
    incident.save(update_fields=["forced"])
    audit.record(actor, "incident.force", incident.machine, None, incident=incident.pk)
    return incident


@transaction.atomic
def dismiss_incident(actor: Actor, incident: Incident, reason: str) -> Incident:
    """Its playbook stops. While its signal lasts it stays open as an alert, so that it isn't raised anew."""
    incident = _current(actor, incident)
    if incident.stage == Stage.QUARANTINED:
        raise Conflict(f"{incident.machine} is in repair. Put it in service, and the incident ends.")
    if incident.stage == Stage.APPROVAL and not withdraw_command(incident):
        raise Conflict(f"The BMC of {incident.machine} is being commanded just now. Try again.")
    let_go(incident)
    incident.remedy = Remedy.ALERT
    enter(incident, Stage.OPEN if incident.present else Stage.RESOLVED, f"Dismissed: {reason}", actor)
    return incident
