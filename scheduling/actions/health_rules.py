import math
from typing import Any

from django.db import transaction

from scheduling.actions.incidents import INCIDENTS_LOCK
from scheduling.models import HealthRule, Incident
from scheduling.remediation.playbook import DESTRUCTIVE, Stage
from scheduling.remediation.signals import WITH_THRESHOLD, Signal
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Refused
from tenants.locks import lock_until_commit


def _assign(actor: Actor, rule: HealthRule, values: dict[str, Any]) -> dict[str, list[str]]:
    actor.require_staff()
    lock_until_commit(INCIDENTS_LOCK)
    changed = audit.assign(rule, values)
    if HealthRule.objects.filter(name=rule.name).exclude(pk=rule.pk).exists():
        raise Conflict(f"There is already a rule named {rule.name}.", "name")
    if (rule.signal in WITH_THRESHOLD) != (rule.threshold is not None):
        raise Refused(
            "Give a threshold for a temperature or for ECC errors, and for nothing else.", "threshold"
        )
    if rule.threshold is not None and not 0 < rule.threshold < math.inf:
        raise Refused("The threshold must be more than 0.", "threshold")
    if (rule.signal == Signal.GPU_XID) != bool(rule.xids):
        raise Refused("Give Xids for a rule on Xids, and for no other.", "xids")
    if not all(type(code) is int and 0 < code < 1000 for code in rule.xids):
        raise Refused("An Xid is a number from 1 to 999.", "xids")
    if rule.automatic and rule.remedy not in DESTRUCTIVE:
        raise Refused("Only a reset or a power cycle needs approval.", "automatic")
    rule.check_script = rule.check_script.replace("\r\n", "\n")
    rule.save()
    return changed


@transaction.atomic
def add_rule(actor: Actor, **values: Any) -> HealthRule:
    changed = _assign(actor, rule := HealthRule(), values)
    audit.record(actor, "health_rule.add", rule, None, **{name: new for name, (_, new) in changed.items()})
    return rule


@transaction.atomic
def change_rule(actor: Actor, rule: HealthRule, **values: Any) -> HealthRule:
    """Incidents that have opened keep their remedy. Switching the rule off lets them end."""
    rule = HealthRule.objects.get(pk=rule.pk)
    if changed := _assign(actor, rule, values):
        audit.record(actor, "health_rule.change", rule, None, **changed)
        Incident.objects.filter(rule=rule, stage=Stage.SUSPECTED).delete()
    return rule


@transaction.atomic
def remove_rule(actor: Actor, rule: HealthRule) -> None:
    actor.require_staff()
    lock_until_commit(INCIDENTS_LOCK)
    Incident.objects.filter(rule=rule, stage=Stage.SUSPECTED).delete()
    if Incident.objects.filter(rule=rule).exists():
        raise Conflict(f"The rule {rule} has incidents on record. Switch it off instead.")
    audit.record(actor, "health_rule.remove", rule, None)
    rule.delete()
