"""What the gateways keep in Redis. The Lua scripts spell the same names."""

from enum import StrEnum

from inference.windows import Per

EPOCH = "gw:epoch"  # changes whenever Redis may have forgotten something
VERSIONS = "gw:versions"  # by Part
GATEWAYS = "gw:gateways"  # scored by when each one's lease ends
HELD = "gw:held"  # thousandths of a unit, by project
LOAD = "gw:load"  # requests in flight, by replica
LAST_USED = "gw:used"  # by endpoint
USAGE = "gw:usage"  # a stream of batches of records
DRAINED = "gw:drained"  # the ledger has the stream up to this entry
RECOUNTED = "gw:recounted"  # the counters were checked against the ledger a moment ago


class Part(StrEnum):
    """What a gateway reads from the database in one go."""

    KEYS = "keys"  # with their projects' standing and budgets
    ROUTES = "routes"


def spent(per: Per, number: int) -> str:
    """Thousandths of a unit, by project."""
    return f"gw:spent:{per}:{number}"


def holds(gateway: str) -> str:
    return f"gw:holds:{gateway}"


def report(gateway: str) -> str:
    return f"gw:report:{gateway}"


def progress(gateway: str) -> str:
    return f"gw:progress:{gateway}"
