"""What an export is of."""

from collections.abc import Iterable
from dataclasses import dataclass

from billing.rating.periods import Period
from billing.reading.sums import ALSO
from tenants.errors import Refused
from tenants.models import Tenant

GROUPS = ("tenant", "project", "user", "cluster", "model", "institution")


def read_groups(names: Iterable[str]) -> tuple[str, ...]:
    """In the order given. Each name may be several, with commas between."""
    groups = tuple(dict.fromkeys(filter(None, map(str.strip, ",".join(names).split(",")))))
    for name in groups:
        if name not in GROUPS:
            raise Refused(f"Usage can't be grouped by {name[:40]!r}. Use {', '.join(GROUPS)}.", "group_by")
    return groups


@dataclass(frozen=True, slots=True)
class Selection:
    period: Period
    tenant: Tenant | None = None  # or all that the actor sees
    project: str = ""
    institution: str = ""
    group_by: tuple[str, ...] = ()
    energy: bool = False  # in place of the other meters

    @property
    def split_by(self) -> tuple[str, ...]:
        """The ledger's columns that it needs, beside those that decide a price."""
        needed = (*self.group_by, "institution" if self.institution else "")
        return tuple(name for name in ALSO if name in needed)

    def keeps(self, project: str, institution: str) -> bool:
        return self.project in ("", project) and self.institution in ("", institution)
