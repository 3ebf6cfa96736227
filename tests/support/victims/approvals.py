"""What the walk over all routes needs to know of this area."""

from portal.approvals.actions import ask
from portal.approvals.kinds.budgets import BudgetAsk
from portal.approvals.rules import create_rule

PUBLIC = set()
SHARED_OBJECTS = {"request-new"}
STAFF_OBJECTS = ("api:approval-rule-",)
FIELDS = {"seen": "x", "note": "x", "total": 1}


def furnish(scene):
    """Give the victim one of everything. Returns each URL parameter's value, by its collection or name."""
    approval = ask(scene.victim.owner, BudgetAsk(per="week", units=5), scene.project, "A confidential plan")
    rule = create_rule(scene.world.staff, "renewal", scene.victim.tenant, name="confidential rule", total=1)
    return {"approvals": approval.pk, "number": approval.pk, "approval-rules": rule.pk, "new": "quota"}
