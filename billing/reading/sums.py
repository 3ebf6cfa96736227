"""The ledger, summed in PostgreSQL by whatever decides its price. Its rows never reach Python."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from django.db import connection, transaction

from billing.rating.charges import Metered, Use
from billing.rating.periods import Period

# One pass, however many tenants and windows. Only a row that crosses a window's end needs arithmetic.
# Energy has no price, so nothing that is rated, capped or grouped ever sees it.
SUMS = """
    SELECT w.n, u.meter, u.project, u.tier, u.gpu_model, u.model, u.reservation <> '', u.dedicated{also},
        sum(CASE WHEN u.start >= w.since AND u."end" <= w.until THEN u.quantity
            ELSE u.quantity * extract(epoch FROM least(u."end", w.until) - greatest(u.start, w.since))
                / extract(epoch FROM u."end" - u.start) END)
    FROM tenants_usagerow u
    JOIN unnest(%(tenants)s::bigint[], %(starts)s::timestamptz[], %(ends)s::timestamptz[])
        WITH ORDINALITY AS w(tenant, since, until, n)
        ON u.tenant_id = w.tenant AND u.start < w.until AND (u."end" > w.since OR u.start >= w.since)
    WHERE u."end" >= %(since)s AND u.start < %(until)s AND u.id <= %(through)s
        AND u.tenant_id = ANY(%(wanted)s::bigint[]) AND u.meter <> 'gpu_watt_hours'{only}
    GROUP BY {grouped}
"""
EVERYTHING = 2**63 - 1
ALSO = ("user", "institution", "cluster", "workload")


def summed_by(
    windows: Mapping[int, Sequence[Period]],
    also: Sequence[str],
    through: int | None = None,
    *,
    tokens: bool = True,
) -> dict[tuple[int, tuple[str, ...]], list[Metered]]:
    """For each tenant's windows, by its id and the values of the columns in `also`. It heeds no scope."""
    assert set(also) <= set(ALSO)
    flat = [(tenant, window) for tenant, theirs in windows.items() for window in theirs]
    found: dict[tuple[int, tuple[str, ...]], list[Metered]] = defaultdict(list)
    if not flat:
        return found
    starts, ends = [window.start for _, window in flat], [window.end for _, window in flat]
    given: dict[str, Any] = {
        "tenants": [tenant for tenant, _ in flat],
        "wanted": list(windows),
        "starts": starts,
        "ends": ends,
    }
    given |= {"since": min(starts), "until": max(ends), "through": EVERYTHING if through is None else through}
    width = 1 + len(Use._fields)
    columns = {
        "only": "" if tokens else " AND NOT (u.meter IN ('input_tokens', 'output_tokens'))",
        "also": "".join(f', u."{name}"' for name in also),
        "grouped": ", ".join(map(str, range(1, width + len(also) + 1))),
    }
    with transaction.atomic(), connection.cursor() as cursor:
        # The planner expects far more groups than there are, and would sort the whole month on disk.
        cursor.execute("SET LOCAL enable_sort = off")
        cursor.execute(SUMS.format(**columns), given)
        for row in cursor:
            tenant, window = flat[row[0] - 1]
            found[tenant, row[width:-1]].append(Metered(Use(*row[1:width]), window, Fraction(row[-1])))
        transaction.set_rollback(True)  # so that the setting goes, even inside another transaction
    return found


def summed(windows: Mapping[int, Sequence[Period]], through: int | None = None) -> dict[int, list[Metered]]:
    """By tenant. `through` leaves out the rows that were recorded after that one."""
    found = summed_by(windows, (), through)
    return {tenant: found[tenant, ()] for tenant in windows}
