from dataclasses import dataclass, field


@dataclass
class Applied:
    """What a site file did, in words."""

    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    requests: list[int] = field(default_factory=list)

    def updated(self, what: str, changed: list[str]) -> None:
        if changed:
            self.changes.append(f"Update {what}: {', '.join(changed)}")
