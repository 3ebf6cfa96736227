"""What Moorage tells the hub."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True, kw_only=True)
class Place:
    """A person's latest notebook, and the way to it."""

    id: str
    user: str
    ready: bool
    ended: bool
    reason: str
    starts_at: float  # an estimate, or 0
    stops_at: float
    host: str
    port: int
    secret: str = field(repr=False)
    logins: list[str] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Login:
    id: str = field(repr=False)
    user: str
    email: str


@dataclass(frozen=True, slots=True)
class Dress:
    """A tenant's brand."""

    portal_url: str
    name: str
    color: str
    text: str
    logo: str  # a data: URL, or nothing


@dataclass(frozen=True, slots=True)
class Choices:
    """Each one's title, by its name."""

    projects: dict[str, str]
    profiles: dict[str, str]
