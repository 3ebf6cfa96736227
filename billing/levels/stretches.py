"""Keeping a changing number on record, as one row for as long as it holds."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db.models import QuerySet


def record_stretches(
    rows: QuerySet[Any], by: Sequence[str], gpus: Mapping[Any, object], now: datetime
) -> None:
    """`gpus` has the numbers as they stand, each under its values of the columns in `by`."""
    unchanged, over = set(), []
    for pk, recorded, *key in rows.filter(until=None).values_list("pk", "gpus", *by):
        if gpus.get(tuple(key)) == recorded:
            unchanged.add(tuple(key))
        else:
            over.append(pk)
    rows.filter(pk__in=over).update(until=now)
    rows.bulk_create(
        rows.model(**dict(zip(by, key, strict=True)), gpus=count, since=now)
        for key, count in gpus.items()
        if count and key not in unchanged
    )
