"""Parking nodes for power, and bringing them back: within budgets, and asleep while they are idle."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.holds import confirm_holds, hold_node, release_node, set_holds
from federation.actions.operations import request_operation
from federation.hardware.records import Power
from federation.models import BmcOperation, Cluster, Machine, MachineEvent, NodeHold
from federation.slurm.records import NodeState
from scheduling.actions.evicting import evict
from scheduling.models import Incident
from scheduling.models.power import Sleep, SleepPolicy
from scheduling.power.budgets import Budgeted, beyond_reach, plan_budgets
from scheduling.power.sleep import COMING, DOZING, Rules, Sleeper, Stage, Turn, turns
from scheduling.power.wants import Want, wants_of
from scheduling.power.watts import Key
from scheduling.reading.fleet import Fleet
from scheduling.reading.power import Plant, Seen
from scheduling.reading.queue import Queue
from scheduling.remediation.playbook import Stage as Remedying
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import write_to_staff
from tenants.locks import lock_until_commit
from tenants.models import ChangeRequest

LOCK = "parked nodes"
BUDGETING = Actor(rule="weaker work gives up its power to guaranteed work")
SLEEPING = Actor(rule="idle nodes sleep, and wake when they are needed")
UNWOKEN = "unwoken"  # a hold that isn't for power, so its GPUs are lost
AHEAD_OF_A_WINDOW = timedelta(minutes=10)  # beyond the time to boot
BUDGETED = Q(rack__budget_watts__isnull=False) | Q(rack__site__budget_watts__isnull=False)
COMMANDS = {Stage.STOPPING: BmcOperation.Action.SHUT_DOWN, Stage.WAKING: BmcOperation.Action.ON}


@transaction.atomic
def set_sleep(actor: Actor, cluster: Cluster, **values: int | None) -> SleepPolicy:
    """`idle_minutes=None` turns it off, and wakes every node."""
    actor.require_staff()
    lock_until_commit(LOCK)
    policy = SleepPolicy.objects.filter(cluster=cluster).first() or SleepPolicy(cluster=cluster)
    changed = audit.assign(policy, values)
    if values.get("idle_minutes", 0) is None and policy.idle_minutes is not None:
        changed["idle_minutes"], policy.idle_minutes = [str(policy.idle_minutes), "None"], None
    policy.save()
    if changed:
        audit.record(actor, "power.sleep_settings", cluster, None, **changed)
    return policy


def _supplies(machine: Machine) -> dict[str, float]:
    if (rack := machine.rack) is None:
        return {}
    stated = {f"rack {rack} at {rack.site}": rack.budget_watts, f"site {rack.site}": rack.site.budget_watts}
    return {name: watts for name, watts in stated.items() if watts is not None}


class _Parking:
    def __init__(self, now: datetime) -> None:
        self.now, self.fleet = now, Fleet(now)
        self.policies = {policy.cluster_id: policy for policy in SleepPolicy.objects.all()}
        sleepy = Q(cluster__sleep__idle_minutes__isnull=False) | Q(sleep__isnull=False)
        self.plant = Plant(self.fleet, BUDGETED | sleepy)
        self.sleeps = {row.machine_id: row for row in Sleep.objects.select_related("operation__request")}
        self.incidents = list(Incident.objects.filter(ended_at=None).values_list("machine", "stage"))
        self.budgets: dict[str, float] = {}
        self.budgeted = list(self._budgeted())

    def _stage(self, seen: Seen) -> Stage:
        return Stage(self.sleeps[seen.machine.pk].stage) if seen.machine.pk in self.sleeps else Stage.BUSY

    def _rules(self, cluster: int) -> Rules:
        if (policy := self.policies.get(cluster)) is None:
            return Rules()
        idle = None if policy.idle_minutes is None else 60 * policy.idle_minutes
        return Rules(idle_seconds=idle, keep_awake=policy.keep_awake, boot_seconds=policy.boot_seconds)

    def _usable(self, seen: Seen) -> bool:
        answers = seen.node is not None and seen.node.state != NodeState.DOWN
        # With no reason, Slurm hasn't given it up: it may only just have been resumed.
        doubted = seen.node is not None and not answers and not seen.node.reason and seen.draws
        resting = (seen.marked and answers) or self._stage(seen) in (*DOZING, *COMING)
        return seen.ours and (seen.up or resting or doubted)

    def _budgeted(self) -> Iterator[Budgeted]:
        """One that sleeps counts as idle, so that waking it never breaks a budget."""
        for seen in self.plant.machines.values():
            retired = seen.machine.lifecycle == Machine.Lifecycle.RETIRED
            gone = not seen.draws or (retired and not seen.heard)
            if not (supplies := _supplies(seen.machine)) or (gone and (retired or not seen.node)):
                continue
            self.budgets |= supplies
            idle, most, used, firm = self.plant.draw(seen)
            yield Budgeted(
                key=seen.key,
                idle=idle,
                most=most,
                used=used,
                firm=firm,
                supplies=tuple(supplies),
                usable=self._usable(seen),
                asleep=self._stage(seen) in DOZING,
                held=NodeHold.BUDGET in seen.holds,
                shut=seen.shut_by(NodeHold.BUDGET),
            )

    def _booked(self) -> Iterator[Want]:
        """Reservations that have begun or are about to, and nodes that a playbook is to check."""
        for row in self.fleet.reservations.values():
            ahead = AHEAD_OF_A_WINDOW + timedelta(seconds=self._rules(row.cluster_id).boot_seconds)
            if row.starts <= self.now + ahead and (cluster := self.fleet.names.get(row.cluster_id)):
                yield Want(nodes=frozenset(Key(cluster, name) for name in row.nodes), guaranteed=True)
        checked = {machine for machine, stage in self.incidents if stage == Remedying.CHECKING}
        for seen in self.plant.machines.values():
            if seen.machine.pk in checked:
                yield Want(nodes=frozenset([seen.key]), overdue=True)

    def wants(self) -> list[Want]:
        pools = [{Key(p.place.cluster, n.name) for n in p.nodes} for p in self.fleet.pools if not p.place[2]]
        barred = beyond_reach(self.budgeted, self.budgets, pools)
        coming, spare = set(), set()
        for key, seen in self.plant.machines.items():
            if seen.up or not self._usable(seen) or NodeHold.EMERGENCY in seen.holds:
                continue
            if NodeHold.BUDGET not in seen.holds and self._stage(seen) not in DOZING:
                coming.add(key)
            elif key not in barred:
                spare.add(key)
        snapshot = Queue(self.fleet).snapshot()
        waiting = (
            wants_of(snapshot, self.now.timestamp(), coming=coming, spare=spare) if snapshot.waiting else ()
        )
        return [*self._booked(), *waiting]

    def keep_budgets(self, wants: Sequence[Want]) -> set[Key]:
        """Returns the nodes that are held."""
        plant, seen = self.plant, self.plant.machines
        loads = plant.loads if self.budgeted and any(want.guaranteed for want in wants) else ()
        plan = plan_budgets(self.budgeted, self.budgets, wants, loads)
        reasons = {
            seen[k].machine.pk: f"the budget of {of} is used up"
            for k, of in plan.hold.items()
            if seen[k].node
        }
        set_holds(NodeHold.BUDGET, reasons)
        why = "It was stopped to leave power for guaranteed work."
        evict(BUDGETING, {pk: plant.attempts[pk].gpus_held for pk in plan.stop}, why)
        return set(plan.hold)

    def _sleeper(self, seen: Seen, barred: bool, troubled: bool) -> Sleeper:
        machine, node, row = seen.machine, seen.node, self.sleeps.get(seen.machine.pk)
        request = row.operation.request if row and row.operation else None
        since = (request and request.finished_at) or (row and row.since)
        waiting = request is not None and request.state in ChangeRequest.OPEN
        current = seen.heard and since and machine.bmc_seen_at and machine.bmc_seen_at > since and not waiting
        return Sleeper(
            key=seen.key,
            stage=self._stage(seen),
            since=row.since.timestamp() if row else 0,
            empty=not (seen.holdings or (node and node.busy)),
            ours=seen.ours,
            able=bool(node and not node.shared and seen.heard and machine.power == Power.ON and not troubled),
            barred=barred or NodeHold.EMERGENCY in seen.holds,
            up=seen.up,
            answers=node is not None and node.state != NodeState.DOWN,
            shut=seen.shut_by(NodeHold.SLEEP) and seen.marked,
            on={Power.ON.value: True, Power.OFF.value: False}.get(machine.power) if current else None,
            unsent=request is not None and request.state == ChangeRequest.State.APPROVED,
            refused=bool(
                row and row.stage in COMMANDS and not waiting and not (request and request.state == "applied")
            ),
            was_missed=bool(row and row.was_missed),
        )

    def _withdraw(self, seen: Seen) -> bool:
        """False if the site worker has just taken up its shutdown."""
        operation, states = self.sleeps[seen.machine.pk].operation, ChangeRequest.State
        assert operation
        unsent = ChangeRequest.objects.filter(pk=operation.request_id, state=states.APPROVED)
        return bool(unsent.update(state=states.REJECTED, result="It is to stay on.", finished_at=self.now))

    def keep_sleep(self, wants: Sequence[Want], held: set[Key]) -> None:
        wanted, troubled = {key for want in wants for key in want.nodes}, dict(self.incidents)
        pools: dict[tuple[int, str], list[Sleeper]] = defaultdict(list)
        for key, seen in self.plant.machines.items():
            # While a cluster doesn't answer, nothing is known of its jobs.
            if seen.machine.cluster.online:
                sleeper = self._sleeper(seen, key in held, seen.machine.pk in troubled)
                pools[seen.machine.cluster_id, seen.node.gpu_model if seen.node else ""].append(sleeper)
                if sleeper.stage in (Stage.ASLEEP, Stage.WAKING) and not (
                    sleeper.answers or sleeper.was_missed
                ):
                    Sleep.objects.filter(machine=seen.machine).update(was_missed=True)
        for (cluster, _), pool in pools.items():
            for turn in turns(pool, self._rules(cluster), wanted, self.now.timestamp()):
                seen = self.plant.machines[turn.key]
                stays_on = turn.stage == Stage.BUSY and self._stage(seen) == Stage.STOPPING
                if stays_on and not self._withdraw(seen):
                    continue
                if not (turn.stage == Stage.WAKING and NodeHold.EMERGENCY in seen.holds):
                    _take(seen.machine, turn, self.now)


def _alert(machine: Machine, turn: Turn) -> None:
    event, what = ("not_asleep", "go to sleep") if turn.stage == Stage.SLEEPLESS else ("not_awake", "wake")
    then: Mapping[Stage, str] = {
        Stage.SLEEPLESS: "It is back in service, and is left on for a day.",
        Stage.UNWOKEN: "Its GPUs count as lost until it is powered on.",
    }
    text = f"{turn.reason} {then.get(turn.stage, 'Its GPUs count as lost until its node is up.')}"
    machine.events.create(
        kind=MachineEvent.Kind.OPERATION, severity="warning", text=text, actor=str(SLEEPING)
    )
    audit.record(SLEEPING, f"power.{event}", machine, None, cluster=machine.cluster.name, reason=turn.reason)
    write_to_staff(f"{machine} on {machine.cluster} did not {what}", text)


def _take(machine: Machine, turn: Turn, now: datetime) -> None:
    stage, operation = turn.stage, None
    if stage in COMMANDS and machine.bmc_url:
        operation = request_operation(
            SLEEPING, machine, COMMANDS[stage], reason=turn.reason, rule=SLEEPING.rule
        )
    elif turn.reason and stage not in COMMANDS:
        _alert(machine, turn)
    if stage == Stage.UNWOKEN:
        hold_node(machine, UNWOKEN, "it did not wake")
    elif stage == Stage.DRAINING:
        hold_node(machine, NodeHold.SLEEP, "asleep while idle")
    if stage in (Stage.BUSY, Stage.RESUMING, Stage.SLEEPLESS, Stage.UNWOKEN):
        release_node(machine, NodeHold.SLEEP)
    if stage == Stage.RESUMING:
        release_node(machine, UNWOKEN)
    if stage == Stage.BUSY:
        Sleep.objects.filter(machine=machine).delete()
    else:
        values = {"stage": stage, "since": now, "note": turn.reason, "operation": operation}
        Sleep.objects.update_or_create(machine=machine, defaults=values)


@transaction.atomic
@scopes_disabled()
def park_nodes() -> None:
    sleepy = SleepPolicy.objects.exclude(idle_minutes=None).exists() or Sleep.objects.exists()
    if not (sleepy or Machine.objects.filter(BUDGETED | Q(holds__holder=NodeHold.BUDGET)).exists()):
        return
    lock_until_commit(LOCK)
    confirm_holds()
    parking = _Parking(timezone.now())
    ample = not (sleepy or plan_budgets(parking.budgeted, parking.budgets, (), ()).hold)
    wants = [] if ample else parking.wants()
    held = parking.keep_budgets(wants)
    if sleepy:
        parking.keep_sleep(wants, held)
