"""Each indicator's good and bad events, summed in PostgreSQL. One query serves any number of levels."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from django.db import connection

from billing.levels.budget import Count
from billing.models.levels import ServiceLevel
from billing.rating.periods import Period

Indicator = ServiceLevel.Indicator
EACH = """
    SELECT c.* FROM unnest(
        %(tenant)s::bigint[], %(contract)s::bigint[], %(subject)s::text[], %(threshold)s::numeric[],
        %(since)s::timestamptz[], %(until)s::timestamptz[], %(ends)s::timestamptz[]
    ) WITH ORDINALITY AS w(tenant, contract, subject, threshold, since, until, ends, n),
    LATERAL ({}) c ORDER BY w.n
"""
# A start is late from the moment that it passes the threshold, and belongs to the month of that moment.
STARTS = """
    SELECT count(*), count(*) FILTER (WHERE late), 0 FROM (
        SELECT s.started, coalesce(s.until, %(now)s) > due AS late, least(s.until, due) AS at
        FROM billing_wait s, LATERAL (SELECT s.since + w.threshold * interval '1 second' AS due) d
        WHERE s.tenant_id = w.tenant AND (s.until >= w.since OR s.until IS NULL) AND s.since < w.until
            AND w.subject IN ('', s.gpu_model)
            AND s.gpu_model IN (SELECT gpu_model FROM scheduling_commitment WHERE contract_id = w.contract)
    ) waits WHERE (late OR started) AND at >= w.since AND at < w.until
"""
GPU_SECONDS = """
    SELECT so_far, least(so_far, missing), in_all - so_far FROM (
        SELECT
            coalesce(sum(gpus * greatest(0, extract(epoch FROM
                least(k.ends, w.until) - greatest(k.starts, w.since)))), 0) AS so_far,
            coalesce(sum(gpus * greatest(0, extract(epoch FROM
                least(k.ends, w.ends) - greatest(k.starts, w.since)))), 0) AS in_all
        FROM scheduling_commitment k
        WHERE contract_id = w.contract AND stands_in_for_id IS NULL AND w.subject IN ('', gpu_model)
    ) owed, (
        SELECT coalesce(sum(gpus * greatest(0, extract(epoch FROM
            least(o.until, w.until) - greatest(o.since, w.since)))), 0) AS missing
        FROM billing_outage o WHERE contract_id = w.contract AND w.subject IN ('', gpu_model)
    ) lost
"""
# A model that the tenant deployed itself can fail by its own fault, so it is covered only by name.
CALLS = """
    SELECT count(*), count(*) FILTER (WHERE {bad}), 0
    FROM inference_call c
    JOIN tenants_project p ON p.id = c.project_id
    JOIN inference_endpoint e ON e.id = c.endpoint_id
    WHERE p.tenant_id = w.tenant AND c.started_at >= w.since AND c.started_at < w.until
        AND (e.name = w.subject OR w.subject = '' AND NOT e.private) AND {counted}
"""
SQL = {
    Indicator.START_TIME: STARTS,
    Indicator.GPU_AVAILABILITY: GPU_SECONDS,
    Indicator.ENDPOINT_AVAILABILITY: CALLS.format(
        counted="outcome NOT IN ('rejected', 'abandoned')", bad="outcome <> 'answered'"
    ),
    # An answer that isn't streamed has its first byte after its last token, which says nothing of the first.
    Indicator.ENDPOINT_LATENCY: CALLS.format(
        counted="first_byte_ms IS NOT NULL AND (streamed OR outcome = 'answered' AND output_tokens <= 1)",
        bad="first_byte_ms > 1000 * w.threshold",
    ),
}


class Question(NamedTuple):
    level: ServiceLevel
    threshold: Decimal | None
    period: Period


def count(questions: Sequence[Question], now: datetime) -> list[Count]:
    """What is after `now` is yet to come. It heeds no scope."""
    counts = {}
    for indicator, sql in SQL.items():
        if not (asked := {n: q for n, q in enumerate(questions) if q.level.indicator == indicator}):
            continue
        rows = [
            (
                level.contract.tenant_id,
                level.contract_id,
                level.subject,
                threshold,
                p.start,
                min(p.end, now),
                p.end,
            )
            for level, threshold, p in asked.values()
        ]
        names = ("tenant", "contract", "subject", "threshold", "since", "until", "ends")
        given = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
        per = 3600 if indicator == Indicator.GPU_AVAILABILITY else 1
        with connection.cursor() as cursor:
            cursor.execute(EACH.format(sql), {"now": now, **given})
            for n, row in zip(asked, cursor.fetchall(), strict=True):
                counts[n] = Count(*(Fraction(value) / per for value in row))
    return [counts[n] for n in range(len(questions))]
