"""What approving a request would do, as things stand."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Self

from django.utils import timezone


def figure(number: Decimal | int) -> str:
    return f"{Decimal(number).normalize():,f}"


def local(moment: datetime) -> str:
    there = timezone.localtime(moment)
    return f"{there.day} {there:%b %Y, %H:%M %Z}"


@dataclass(frozen=True, slots=True)
class Change:
    """A side is words or, where its flag says so, an ISO 8601 time, which each reader sees in their zone."""

    what: str
    old: str
    new: str
    old_is_time: bool = False
    new_is_time: bool = False

    @classmethod
    def of(cls, what: str, old: str | datetime, new: str | datetime) -> Self:
        was, now = (x.astimezone(UTC).isoformat() if isinstance(x, datetime) else x for x in (old, new))
        return cls(what, was, now, isinstance(old, datetime), isinstance(new, datetime))

    @property
    def before(self) -> str:
        return local(datetime.fromisoformat(self.old)) if self.old_is_time else self.old

    @property
    def after(self) -> str:
        return local(datetime.fromisoformat(self.new)) if self.new_is_time else self.new

    def __str__(self) -> str:
        return f"{self.what}: {self.before} → {self.after}" if self.old else f"{self.what}: {self.after}"


@dataclass(frozen=True, slots=True)
class Size:
    """How much a request adds, in the unit of its kind's rules."""

    amount: int | None  # None has no end, as a project without a term
    per: str = ""
    of: str = ""  # the GPU model, volume or model


@dataclass(frozen=True, slots=True)
class Effect:
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()  # context, which may move while the request is read
    obstacle: str = ""  # why it can't be granted
    field: str = ""  # the input at fault
    size: Size | None = None  # without one, a person has to decide

    @property
    def digest(self) -> str:
        """Sent back with an approval, as proof of which changes were seen."""
        return hashlib.sha256(repr(self.changes).encode()).hexdigest()[:32]
