"""What every kind of request answers for."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, ClassVar, Self, get_args

from portal.approvals.effects import Effect
from portal.approvals.facts import Facts
from tenants.access import Actor
from tenants.actions.tenants import lock_tenant
from tenants.errors import Refused
from tenants.models import Project
from tenants.models.approvals import Approval, Kind


def project_of(approval: Approval) -> Project:
    if approval.project is None:
        raise Refused("Name the project that it is for.", "project")
    return approval.project


def _written(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat()
    return f"{value.normalize():f}" if isinstance(value, Decimal) else value


@dataclass(frozen=True, kw_only=True)
class Ask(ABC):
    """The fields of a subclass are what is asked for."""

    kind: ClassVar[Kind]

    def as_json(self) -> dict[str, Any]:
        return {name: _written(value) for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, asked: dict[str, Any]) -> Self:
        values = dict(asked)
        for field in fields(cls):
            for shape, read in ((datetime, datetime.fromisoformat), (Decimal, Decimal)):
                if shape in (field.type, *get_args(field.type)) and values.get(field.name) is not None:
                    values[field.name] = read(values[field.name])
        return cls(**values)

    def authorise(self, actor: Actor, approval: Approval) -> None:
        """Whoever works in a project, or manages it, may ask for it."""
        project = project_of(approval)
        if not actor.can("manage_project", project):
            actor.require("submit_work", project)

    def checked(self, actor: Actor, approval: Approval) -> Self:
        """In its usual spelling. Refuses what could never be granted, whatever else changes."""
        return self

    def desk(self, approval: Approval, facts: Facts) -> Approval.Desk:
        """Whoever could make the change directly."""
        return Approval.Desk.STAFF

    def lock(self, approval: Approval) -> None:
        """The lock that `grant`'s action takes, so that its effect can't change once it has been checked."""
        lock_tenant(approval.tenant)

    @abstractmethod
    def subject(self) -> str:
        """What it would change in its project, as a key."""

    @abstractmethod
    def title(self, approval: Approval) -> str: ...

    @abstractmethod
    def effect(self, approval: Approval, facts: Facts, *, staff: bool) -> Effect:
        """`staff` says whose approval is meant, and who may learn of what is no tenant's."""

    @abstractmethod
    def grant(self, actor: Actor, approval: Approval, facts: Facts) -> None: ...
