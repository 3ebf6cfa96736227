"""Moorage's own processes, as they report to Redis."""

from collections import Counter
from collections.abc import Iterator

from inference.counters import redis
from portal.operations import roster
from portal.operations.doctor.findings import Finding, failed, ok, warning
from portal.operations.readings import unbooked_seconds
from scheduling import queues

MOST_MESSAGES = 500
MOST_UNBOOKED_SECONDS = 120


def roles() -> Iterator[Finding]:
    counts = Counter(process.role for process in roster.running())
    for role in roster.ROLES:
        if not counts[role]:
            mend = f"Start `moorage serve {role}`. If it runs, give it the same MOORAGE_REDIS_URL."
            yield failed(role, f"None has reported in the last {roster.GONE_SECONDS} s.", mend)
        elif counts[role] == 1:
            yield warning(role, "Only one runs.", f"Run a second `moorage serve {role}` on another host.")
        else:
            yield ok(role, f"{counts[role]} run.")


def agreement() -> Iterator[Finding]:
    running, ours = roster.running(), roster.this_process("doctor")
    if others := [str(process) for process in running if process.key != ours.key]:
        detail = f"These have another MOORAGE_SECRET_KEY than this command: {', '.join(others)}."
        yield failed("same key", detail, "Give every process the same one, and restart them.")
    if others := [f"{process} ({process.release})" for process in running if process.release != ours.release]:
        detail = f"This is {ours.release}, and these are not: {', '.join(others)}."
        yield warning("same release", detail, "Finish the upgrade, and restart them.")


def tick() -> Iterator[Finding]:
    if roster.ticking():
        yield ok("tick", "Beats send it, and workers run it.")
    else:
        yield failed("tick", "None has run lately, so nothing is polled.", "Restart the beats and workers.")
    if (waiting := redis().llen(queues.CONTROL)) > MOST_MESSAGES:
        yield warning("queue", f"{waiting:,} messages wait for a worker.", "Run more workers.")
    if (age := unbooked_seconds()) > MOST_UNBOOKED_SECONDS:
        detail = f"Tokens from {age:,.0f} s ago are not in the ledger."
        yield failed("usage", detail, "Don't wipe Redis. Look for inference.tick in the workers' logs.")
