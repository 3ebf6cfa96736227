from dataclasses import dataclass, field

from portal.sitefile.document import Fields


@dataclass
class Applied:
    """What a site file did, in words."""

    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    requests: list[int] = field(default_factory=list)

    def updated(self, what: str, changed: list[str]) -> None:
        if changed:
            self.changes.append(f"Update {what}: {', '.join(changed)}")

    def not_in_this_release(self, fields: Fields, *names: str) -> None:
        self.notes += [
            f"Line {fields[name].line}: {name} is not applied: this release doesn't have the feature."
            for name in names
            if name in fields
        ]
