"""Reading every machine against the rules: opening incidents, and noting when their signals come and go."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from federation.actions.holds import MARK, taken_by_a_person
from federation.actions.sampling import is_fresh
from federation.hardware.records import Health
from federation.models import Cluster, Machine, MachineEvent, Node, NodeHold
from federation.slurm.records import NodeState
from scheduling.actions.incidents import INCIDENTS_LOCK, open_incident
from scheduling.models import HealthRule, Incident
from scheduling.remediation.playbook import Stage
from scheduling.remediation.signals import Course, Finding, Signal, Vitals, find
from tenants.locks import lock_until_commit

LOG_COUNTS_FOR = timedelta(minutes=10)


def course_of(incident: Incident) -> Course:
    return Course(incident.present, incident.changed_at.timestamp(), incident.appearances)


def _logged(now: datetime) -> dict[int, list[str]]:
    """An entry from before a machine's last reset or power cycle has been dealt with."""
    entries = MachineEvent.objects.filter(
        kind=MachineEvent.Kind.LOG, severity=Health.CRITICAL, at__gt=now - LOG_COUNTS_FOR
    )
    logged = defaultdict(list)
    repaired = Max("machine__incidents__operation__sent_at")
    for machine, at, text, since in entries.annotate(since=repaired).values_list(
        "machine", "at", "text", "since"
    ):
        if since is None or at > since:
            logged[machine].append(text)
    return logged


def _vitals(now: datetime) -> Iterator[tuple[Machine, Vitals]]:
    """Of machines in service. One that sleeps has nothing to say."""
    nodes = {(node.cluster_id, node.name): node for node in Node.objects.defer("features", "busy")}
    machines = Machine.objects.filter(
        lifecycle=Machine.Lifecycle.IN_SERVICE, cluster__in=Cluster.objects.all()
    )
    logged = _logged(now)
    awake = machines.exclude(holds__holder=NodeHold.SLEEP).select_related("cluster")
    for machine in awake.defer("sensors", "inventory"):
        node = nodes.get((machine.cluster_id, machine.name))
        heard = is_fresh(machine.bmc_seen_at, settings.BMC_SECONDS, now)
        meant = not node or taken_by_a_person(node.state, node.reason) or node.reason.startswith(MARK)
        down = node and not meant and node.state == NodeState.DOWN and machine.cluster.online
        vitals = Vitals(
            health=machine.health if heard else Health.UNKNOWN,
            faults=machine.faults,
            celsius=machine.celsius if heard else None,
            bmc_error=machine.bmc_error if machine.bmc_url else "",
            logged=logged[machine.pk],
            gpus=machine.gpu_readings if is_fresh(machine.gpus_seen_at, settings.GPU_SECONDS, now) else (),
            expected_gpus=node.gpus if node else 0,
            down=(node.reason or "Not responding") if node and down else "",
        )
        yield machine, vitals


def _follow(incident: Incident, found: Finding, now: datetime) -> None:
    before = course_of(incident)
    course, text = before.after(bool(found.text), now.timestamp()), found.text or incident.finding
    if incident.pk is None or course != before or text != incident.finding:
        incident.changed_at = now if course != before else incident.changed_at
        incident.present, incident.appearances, incident.finding = course.present, course.appearances, text
        incident.save()
    if incident.stage != Stage.SUSPECTED:
        return
    if course.is_real(incident.rule.lasting_seconds, now.timestamp()):
        open_incident(incident, found.gpus)
    elif course.is_over(incident.rule.quiet_seconds, now.timestamp()):
        incident.delete()


@transaction.atomic
def read_signals() -> None:
    lock_until_commit(INCIDENTS_LOCK)
    now, rules = timezone.now(), list(HealthRule.objects.filter(enabled=True))
    known = {(row.machine_id, row.rule_id): row for row in Incident.objects.filter(ended_at=None)}
    for machine, vitals in _vitals(now):
        for rule in (rule for rule in rules if rule.cluster_id in (None, machine.cluster_id)):
            found = find(Signal(rule.signal), rule.threshold or 0, rule.xids, vitals)
            incident = known.get((machine.pk, rule.pk))
            if found is not None and (incident or found.text):
                incident = incident or Incident(remedy=rule.remedy, changed_at=now)
                incident.machine, incident.rule = machine, rule
                _follow(incident, found, now)
