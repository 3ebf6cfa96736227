"""A project's token budgets in a site file."""

from inference.actions.budgets import set_budget
from inference.windows import Per
from portal.sitefile.applied import Applied
from portal.sitefile.document import Fields
from tenants.access import Actor
from tenants.models import Project


def apply_budgets(actor: Actor, fields: Fields, project: Project, applied: Applied) -> None:
    given = fields["token_budgets"].fields((), tuple(Per)) if "token_budgets" in fields else {}
    for per, value in given.items():
        units, what = value.cap(), f"project {project}'s token budget for a {per}"
        with value.blamed():
            if set_budget(actor, project, per, units):
                applied.changes.append(f"Lift {what}" if units is None else f"Set {what} to {units}")
