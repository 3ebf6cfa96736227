"""Keeping readings: the latest on each machine, and a history that grows coarser and then goes."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db import connection, transaction

from federation.hardware.gpus.fetching import Outcome
from federation.hardware.gpus.tying import summarise
from federation.hardware.gpus.values import NoReading
from federation.models import Cluster, Machine
from federation.models.samples import MachineSample, Sample

READINGS_A_SAMPLE = 10
HOURLY_AFTER = timedelta(hours=3)
KEPT_FOR = timedelta(days=3)
STALE_AFTER = 5  # readings that should have come

ADD = """
    INSERT INTO {table} AS s (at, seconds, readings, {subject}, {names})
    SELECT %s, %s, 1, * FROM unnest(%s::bigint[], {arrays})
    ON CONFLICT ({subject}, at) DO UPDATE SET readings = s.readings + 1, {merged}
"""
MEAN = "{0} = coalesce((s.{0} * s.readings + excluded.{0}) / (s.readings + 1), s.{0}, excluded.{0})"
PEAK = "{0} = greatest(s.{0}, excluded.{0})"
THIN = """
    WITH fine AS (DELETE FROM {table} WHERE seconds < 3600 AND at < %s RETURNING *)
    INSERT INTO {table} (at, seconds, readings, {subject}, {names})
    SELECT date_trunc('hour', at), 3600, sum(readings), {subject}, {merged} FROM fine GROUP BY 1, 4
    ON CONFLICT DO NOTHING
"""
HOURS_MEAN = "sum({0} * readings) / sum(readings) FILTER (WHERE {0} IS NOT NULL)"


def is_fresh(seen: datetime | None, every: int, now: datetime) -> bool:
    return seen is not None and now - seen < timedelta(seconds=STALE_AFTER * every)


def _statement(sql: str, model: type[Sample], mean: str, peak: str) -> str:
    names = (*model.MEANS, *model.PEAKS)
    return sql.format(
        table=model._meta.db_table,
        subject=model.SUBJECT,
        names=", ".join(names),
        arrays=", ".join(["%s::float8[]"] * len(names)),
        merged=", ".join([*map(mean.format, model.MEANS), *map(peak.format, model.PEAKS)]),
    )


def add_samples(model: type[Sample], at: datetime, figures: Mapping[int, Mapping[str, float | None]]) -> None:
    """One statement, however many subjects. A subject of which nothing is known gets no row."""
    known = {pk: row for pk, row in figures.items() if any(value is not None for value in row.values())}
    if not known:
        return
    seconds = READINGS_A_SAMPLE * settings.GPU_SECONDS
    start = datetime.fromtimestamp(at.timestamp() // seconds * seconds, UTC)
    columns = [
        [None if row[name] is None else float(row[name] or 0) for row in known.values()]
        for name in (*model.MEANS, *model.PEAKS)
    ]
    with connection.cursor() as cursor:
        cursor.execute(_statement(ADD, model, MEAN, PEAK), [start, seconds, list(known), *columns])


def thin_samples(model: type[Sample], now: datetime) -> None:
    """It heeds no scope."""
    whole_hours = (now - HOURLY_AFTER).astimezone(UTC).replace(minute=0, second=0, microsecond=0)
    with connection.cursor() as cursor:
        cursor.execute(f"DELETE FROM {model._meta.db_table} WHERE at < %s", [now - KEPT_FOR])
        cursor.execute(_statement(THIN, model, HOURS_MEAN, "max({0})"), [whole_hours])


@transaction.atomic
def record_gpus(cluster: Cluster, outcomes: Mapping[str, Outcome], began: datetime) -> bool:
    """A machine that wasn't asked has no readings. Returns whether any machine changed."""
    machines = cluster.machines.defer("sensors", "inventory", "faults").order_by("pk")
    changed, figures = [], {}
    for machine in machines.select_for_update(no_key=True):
        if machine.gpus_seen_at and machine.gpus_seen_at >= began:
            continue
        outcome = outcomes.get(machine.name, [])
        cards, error = ([], str(outcome)) if isinstance(outcome, NoReading) else (outcome, "")
        if cards or machine.gpus or error != machine.gpus_error:
            machine.gpus, machine.gpus_error = [asdict(card) for card in cards], error
            machine.gpus_seen_at = began if cards else machine.gpus_seen_at
            changed.append(machine)
        heard = is_fresh(machine.bmc_seen_at, settings.BMC_SECONDS, began)
        of_bmc = {name: getattr(machine, name) if heard else None for name in ("watts", "celsius")}
        figures[machine.pk] = asdict(summarise(cards)) | of_bmc
    Machine.objects.bulk_update(changed, ["gpus", "gpus_error", "gpus_seen_at"], batch_size=100)
    add_samples(MachineSample, began, figures)
    return bool(changed)
