"""How the admin shows a value. Everything here escapes what it is given."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from django.contrib import admin
from django.db.models import Model
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode

NOTHING = "-"
TONES = {
    "success": (
        *("ok", "in service"),
        "lent",
        "agreed",
        "resolved",
        "active",
        "online",
        "up",
        "in force",
        "applied",
        "succeeded",
        "ready",
        "answered",
        "issued",
        "moved",
        "done",
    ),
    "info": (
        "running",
        "starting",
        "moving",
        "approved",
        "applying",
        "upcoming",
        "loading",
        "inspecting",
        "reviewed",
        *("installing", "planning", "emptying", "accepting"),
        *("allocate", "prepare", "copy", "pause", "resume", "confirm", "release"),
    ),
    "warning": (
        *("warning", "maintenance", "repair"),
        *("waiting", "returning"),
        "undo",
        *("approval", "evacuating", "recovering", "checking"),
        "suspended",
        "expired",
        "suspect",
        "pending",
        "preempted",
        "unknown",
        "draining",
        "drained",
    ),
    "danger": (
        "critical",
        "quarantined",
        "differs",
        "standing",
        "lost",
        "down",
        "failed",
        "failing",
        "unserved",
        "broken",
        "lapsed",
    ),
}


def page_url(row: Model) -> str:
    return reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_change", args=[row.pk])


def list_url(model: type[Model], **filters: object) -> str:
    url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
    return f"{url}?{urlencode({name: str(value) for name, value in filters.items()})}" if filters else url


def link(url: str, text: object) -> str:
    return format_html('<a class="text-link" href="{}">{}</a>', url, text)


def badge(state: str) -> str:
    tone = next((tone for tone, states in TONES.items() if state in states), "")
    return render_to_string("unfold/helpers/label.html", {"text": state, "variant": tone})


def when(moment: datetime | None) -> str:
    if moment is None:
        return NOTHING
    text = moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")
    return format_html('<span class="whitespace-nowrap" title="UTC">{}</span>', text)


def bullets(lines: Iterable[object]) -> str:
    items = format_html_join("", "<li>{}</li>", ((line,) for line in lines))
    return (
        format_html('<ul style="list-style: disc; padding-left: 1.25em">{}</ul>', items) if items else NOTHING
    )


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    rows = list(rows)
    if not rows:
        return NOTHING
    return render_to_string("unfold/components/table.html", {"table": {"headers": headers, "rows": rows}})


def time_column(field: str, label: str) -> Any:
    """An admin's method that shows a time to the second, which Django's own format drops."""
    return admin.display(description=label, ordering=field)(lambda _, row: when(getattr(row, field)))


def state_column() -> Any:
    return admin.display(description="state", ordering="state")(lambda _, row: badge(row.state))
