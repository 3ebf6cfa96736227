"""All that a gateway knows of keys and endpoints. Costs and caps are in thousandths of a unit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from inference.gateway.records import Record

NO_CAP = -1
LLAMA_CPP = "llama.cpp"


@dataclass(frozen=True, slots=True)
class Caps:
    """Of a project's days, or of its weeks, by the window's number."""

    schedule: tuple[tuple[int, int], ...] = ()  # from which window on, the latest first
    overrides: Mapping[int, int] = field(default_factory=dict)

    def of(self, window: int) -> int:
        if window in self.overrides:
            return self.overrides[window]
        for first, cap in self.schedule:
            if first <= window:
                return cap
        return NO_CAP


@dataclass(frozen=True, slots=True, kw_only=True)
class Account:
    project: int
    slug: str
    tenant: int
    priority: int = 50
    closed: str = ""  # why it may not be served
    regions: frozenset[str] | None = None  # None allows all
    day: Caps = Caps()
    week: Caps = Caps()


@dataclass(frozen=True, slots=True, kw_only=True)
class Grant:
    """What one key allows."""

    key: int
    account: Account
    expires: float
    requests_per_minute: int = 0
    tokens_per_minute: int = 0
    only_models: frozenset[str] = frozenset()
    background: bool = False  # it is served only when nobody else waits


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """A replica, or an engine that staff registered by its URL."""

    id: str
    host: str
    port: int
    concurrency: int
    tls: bool = False
    path: str = "/v1"
    bearer: str = field(default="", repr=False)
    secret: str = field(default="", repr=False)  # with which a replica proves itself


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    id: int
    name: str
    targets: tuple[Target, ...] = ()
    created: int = 0
    owner: int | None = None  # the tenant, if it is one's alone
    public: bool = False
    tenants: frozenset[int] = frozenset()
    regions: frozenset[str] = frozenset()  # where a public model may answer; "" for nowhere that is named
    service_of: int | None = None  # the project, if it is a service
    embeds: bool | None = None  # None when only its engine knows
    engine: str = ""  # if Moorage runs it
    private: bool = False  # a tenant runs it, and could have it report any usage
    fetches_media: bool = True
    engine_name: str = ""  # if the engine knows the model by another
    input_cost: int = 1000
    output_cost: int = 1000
    context: int = 0  # 0 when it is not known
    queue: int = 1000
    patience: float = 900  # seconds that a request may wait
    failing: str = ""


class Routes:
    def __init__(self, routes: Iterable[Route] = ()) -> None:
        self.by_id = {route.id: route for route in routes}
        self._models = {(r.owner, r.name): r for r in self.by_id.values() if r.service_of is None}
        self._services = {(r.service_of, r.name): r for r in self.by_id.values() if r.service_of}

    def model(self, grant: Grant, name: str) -> Route | None:
        """A tenant's own model comes before a shared one of the same name."""
        if grant.only_models and name not in grant.only_models:
            return None
        tenant = grant.account.tenant
        if own := self._models.get((tenant, name)):
            return own
        shared = self._models.get((None, name))
        return shared if shared and (shared.public or tenant in shared.tenants) else None

    def models(self, grant: Grant) -> list[Route]:
        names = sorted({name for _, name in self._models})
        return [route for name in names if (route := self.model(grant, name))]

    def service(self, grant: Grant, project: str, name: str) -> Route | None:
        """A key that is narrowed to some models opens no service."""
        if grant.only_models or project != grant.account.slug:
            return None
        return self._services.get((grant.account.project, name))


class Source(Protocol):
    """The database. These block, so they are called in threads, and never for a request."""

    def grants(self) -> dict[bytes, Grant]:
        """By the SHA-256 digest of each key."""

    def routes(self) -> list[Route]: ...

    def book(self, records: Iterable[Record]) -> None:
        """Put the records in the ledger, unless they are there."""

    def rebuild(self, records: Iterable[Record]) -> None:
        """Book them, and the usage stream, and make Redis's counters agree with the ledger."""

    def end_lapsed_holds(self) -> None: ...

    def ask_for_replicas(self) -> None: ...
