"""Every check, in an order in which nothing is asked of a store that has already failed."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from django_scopes import scopes_disabled

from portal.operations.doctor import fleet, outside, processes, stores
from portal.operations.doctor.findings import Finding, State, failed, words
from portal.operations.logs import Redaction

Check = Callable[[], Iterator[Finding]]

DATABASE = ("postgres", "migrations")
# Each with the findings that must not have failed.
CHECKS: tuple[tuple[Check, tuple[str, ...]], ...] = (
    (outside.configuration, ()),
    (stores.postgres, ()),
    (stores.migrations, ("postgres",)),
    (stores.secret_key, DATABASE),
    (stores.redis_server, ()),
    (processes.roles, ("redis",)),
    (processes.agreement, ("redis",)),
    (processes.tick, ("redis",)),
    (outside.addresses, ()),
    (outside.portals, (*DATABASE, "web address")),
    (outside.mail_server, ()),
    (outside.exports_folder, ()),
    (fleet.site_workers, (*DATABASE, "redis")),
    (fleet.clusters, DATABASE),
    (fleet.equipment, DATABASE),
    (fleet.secrets_folder, DATABASE),
)


def _run(check: Check, broken: list[str]) -> list[Finding]:
    name = check.__name__.replace("_", " ")
    if broken:
        return [Finding(name, State.SKIPPED, f"It needs {broken[0]}.")]
    try:
        with scopes_disabled():
            return list(check())
    except Exception as error:  # the other checks may say why
        return [failed(name, f"The check broke: {words(error)}", "Mend what else has failed, and run again.")]


def examine() -> Iterator[Finding]:
    redact, broken = Redaction(), set[str]()
    for check, needs in CHECKS:
        for finding in _run(check, [need for need in needs if need in broken]):
            if finding.state is State.FAILED:
                broken.add(finding.check)
            yield replace(finding, detail=redact(finding.detail))
