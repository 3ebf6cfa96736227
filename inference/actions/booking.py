"""Writing calls to the ledger, each once however often it arrives. In SQL, for thousands a second."""

from collections.abc import Iterable
from itertools import islice

import orjson
from django.db import connection, transaction

from inference.gateway.records import Outcome, Record
from tenants.locks import lock_until_commit

BOOKING_LOCK = "the ledger's tokens"
CALLS_AT_ONCE = 5000

ARRIVING = """
    INSERT INTO inference_call (
        id, project_id, key_id, endpoint_id, started_at, ms, first_byte_ms, outcome,
        input_tokens, output_tokens, milliunits, estimated, streamed
    )
    SELECT r->>0, (r->>1)::bigint, (r->>2)::bigint, (r->>3)::bigint, to_timestamp((r->>4)::float8),
        (r->>5)::int, (r->>6)::int, r->>7, (r->>8)::bigint, (r->>9)::bigint, (r->>10)::bigint,
        (r->>11)::bool, (r->>12)::bool
    FROM jsonb_array_elements(%(records)s::jsonb) AS r
    ON CONFLICT DO NOTHING
    RETURNING *, 1 AS sign, CASE outcome WHEN 'lapsed' THEN ':lapsed' ELSE '' END AS suffix
"""
# A gateway that was given up for dead has sent its own record after all.
SUPERSEDED = """
    DELETE FROM inference_call
    WHERE outcome = 'lapsed' AND id = ANY(ARRAY(
        SELECT r->>0 FROM jsonb_array_elements(%(records)s::jsonb) AS r WHERE r->>7 <> 'lapsed'
    ))
    RETURNING *, -1 AS sign, ':withdrawn' AS suffix
"""
BOOK = """
    WITH changed AS ({}),
    calls AS (
        SELECT c.*, p.tenant_id, p.slug, u.email, k.workload_id, i.slug AS institution, e.name AS model,
            e.project_id IS NOT NULL AND e.url = '' AS dedicated
        FROM changed c
        JOIN inference_key k ON k.id = c.key_id
        JOIN inference_endpoint e ON e.id = c.endpoint_id
        JOIN tenants_project p ON p.id = c.project_id
        JOIN tenants_user u ON u.id = k.user_id
        LEFT JOIN tenants_affiliation a ON (a.tenant_id, a.user_id) = (p.tenant_id, u.id)
        LEFT JOIN tenants_institution i ON i.id = a.institution_id
    ),
    ledger AS (
        INSERT INTO tenants_usagerow (
            key, source, tenant_id, project, "user", institution, workload, cluster, tier, gpu_model,
            reservation, model, estimated, dedicated, meter, quantity, start, "end", retraction, recorded_at
        )
        SELECT 'call:' || id || ':' || meter || suffix, 'call:' || id, tenant_id, slug, email,
            coalesce(institution, ''), coalesce(workload_id, ''), '', '', '', '', model, estimated,
            dedicated, meter, sign * tokens, started_at, started_at, false, now()
        FROM calls,
            LATERAL (VALUES ('input_tokens', input_tokens), ('output_tokens', output_tokens)) m(meter, tokens)
        WHERE tokens > 0
    ),
    keys AS (
        UPDATE inference_key SET last_used_at = greatest(last_used_at, latest)
        FROM (SELECT key_id, max(started_at) AS latest FROM calls GROUP BY 1) used WHERE id = key_id
    )
    INSERT INTO inference_spending AS s (
        project_id, key_id, endpoint_id, hour, calls, input_tokens, output_tokens, milliunits
    )
    SELECT project_id, key_id, endpoint_id, date_trunc('hour', started_at, 'UTC'), sum(sign),
        sum(sign * input_tokens), sum(sign * output_tokens), sum(sign * milliunits)
    FROM calls GROUP BY 1, 2, 3, 4
    ON CONFLICT (hour, key_id, endpoint_id) DO UPDATE SET
        calls = s.calls + excluded.calls,
        input_tokens = s.input_tokens + excluded.input_tokens,
        output_tokens = s.output_tokens + excluded.output_tokens,
        milliunits = s.milliunits + excluded.milliunits
"""


@transaction.atomic
def book_calls(records: Iterable[Record]) -> None:
    lock_until_commit(BOOKING_LOCK)
    records = iter(records)
    while some := sorted(islice(records, CALLS_AT_ONCE), key=lambda record: record.outcome != Outcome.LAPSED):
        truest = {record.id: tuple(record) for record in some}
        given = {"records": orjson.dumps(list(truest.values())).decode()}
        with connection.cursor() as cursor:
            cursor.execute(BOOK.format(SUPERSEDED), given)
            cursor.execute(BOOK.format(ARRIVING), given)
