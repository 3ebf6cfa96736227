"""Giving roles to everyone in a roster, or to nobody."""

from dataclasses import dataclass

from django.db import transaction

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.institutions import affiliate
from tenants.actions.invitations import invite
from tenants.actions.members import departed
from tenants.actions.tenants import announcing_once, lock_tenant
from tenants.errors import Refused
from tenants.models import Affiliation, Institution, Project, Role, User
from tenants.rosters.reading import Entry, Problem, Roster

MOST_NAMED = 20


@dataclass(frozen=True, slots=True)
class Step:
    entry: Entry
    role: str
    was: str  # empty for someone who is new to the project
    institution: Institution | None  # only if it changes

    @property
    def change(self) -> str:
        return "add" if not self.was else "change" if self.was != self.role or self.institution else "keep"


@dataclass(frozen=True, slots=True)
class Plan:
    steps: tuple[Step, ...]
    problems: tuple[Problem, ...]

    def refuse_problems(self) -> None:
        if self.problems:
            more = len(self.problems) - MOST_NAMED
            named = [*map(str, self.problems[:MOST_NAMED]), *([f"And {more:,} more."] if more > 0 else [])]
            raise Refused("\n".join(["Nothing was imported.", *named]), "file")


def plan_import(actor: Actor, project: Project, roster: Roster) -> Plan:
    """It tells nothing of people outside the tenant, not even whether they have an account."""
    actor.require("manage_project", project)
    tenant, is_owner = project.tenant, actor.can("manage_tenant", project.tenant)
    roles = dict(project.memberships.values_list("user__email", "role"))
    belonging = dict(Affiliation.objects.filter(tenant=tenant).values_list("user__email", "institution"))
    known = list(Institution.objects.filter(tenant=tenant)) if is_owner else []
    institutions = {getattr(one, name).casefold(): one for name in ("name", "slug") for one in known}
    gone = departed(tenant, [entry.email for entry in roster.entries])
    steps, problems = [], list(roster.problems)
    for entry in roster.entries:
        was, institution = roles.get(entry.email, ""), institutions.get(entry.institution.casefold())
        if entry.email in gone:
            why = f"{entry.email} was {gone[entry.email]}. Leave them out, or have an owner add them by hand."
            problems.append(Problem(entry.row, why))
        elif entry.institution and not is_owner:
            problems.append(Problem(entry.row, "Only an owner can set institutions. Remove that column."))
        elif entry.institution and institution is None:
            choices = ", ".join(one.slug for one in known[:MOST_NAMED]) or "none"
            problems.append(
                Problem(
                    entry.row, f"{entry.institution[:80]!r} is not an institution. The tenant has: {choices}."
                )
            )
        elif entry.email == str(actor) and not is_owner and entry.role not in ("", was):
            problems.append(Problem(entry.row, "That is you, and you would stop being an admin."))
        else:
            moves = institution and belonging.get(entry.email) != institution.pk
            steps.append(Step(entry, entry.role or was or Role.MEMBER, was, institution if moves else None))
    return Plan(tuple(steps), tuple(sorted(problems)))


@transaction.atomic
def import_members(actor: Actor, project: Project, roster: Roster) -> Plan:
    """Members whom the roster leaves out stay."""
    actor.require("manage_project", project)
    lock_tenant(project.tenant)
    plan = plan_import(actor, project, roster)
    plan.refuse_problems()
    with announcing_once(actor, project.tenant, f"Members of {project} were imported"):
        for step in plan.steps:
            email = step.entry.email
            if step.was != step.role:
                invite(actor, project, email, step.role)
            if step.institution:
                affiliate(actor, step.institution, email)
            if step.entry.name:
                _name_newcomer(User.objects.get(email=email), step.entry.name)
    changed = sum(step.change != "keep" for step in plan.steps)
    audit.record(actor, "member.import", project, project.tenant, named=len(plan.steps), changed=changed)
    return plan


def _name_newcomer(user: User, name: str) -> None:
    """A name is the person's own, in every tenant, so a list only fills in for one who has yet to come."""
    if not user.name and user.is_newcomer:
        user.name = name
        user.save(update_fields=["name"])
