"""One search box for everything. Each admin page is searched by its own `search_fields`."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.db import OperationalError, connection, transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.text import capfirst
from django.views.decorators.http import require_safe

from portal.admin.sidebar import navigation
from tenants.admin.cells import list_url, page_url

SHOWN = 6
LONGEST = 200
PATIENCE = "400ms"  # for each table, so that a word that the ledger lacks doesn't have it read whole


def _matches(request: HttpRequest, page: admin.ModelAdmin[Any], words: str) -> list[Any] | None:
    """None if it took too long."""
    rows, repeats = page.get_search_results(request, page.get_queryset(request), words)
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT set_config('statement_timeout', %s, true)", [PATIENCE])
            found = list((rows.distinct() if repeats else rows)[: SHOWN + 1])
            transaction.set_rollback(True)  # which also undoes the setting
    except OperationalError:
        return None
    return found


def _groups(request: HttpRequest, words: str) -> Iterator[dict[str, Any]]:
    links = [item for group in navigation(request) for item in group["items"]]
    order = {item["link"]: place for place, item in enumerate(links)}
    if pages := [(item["title"], item["link"]) for item in links if words.lower() in item["title"].lower()]:
        yield {"title": "Pages", "found": pages}
    registry = admin.site._registry
    for model in sorted(registry, key=lambda model: order.get(list_url(model), len(order))):
        rows = _matches(request, registry[model], words) if registry[model].search_fields else []
        if rows != []:
            yield {
                "title": capfirst(model._meta.verbose_name_plural),
                "found": [(_title(row), page_url(row)) for row in (rows or [])[:SHOWN]],
                "more": list_url(model, q=words) if rows is None or len(rows) > SHOWN else "",
            }


def _title(row: Any) -> str:
    name = getattr(row, "name", "")
    return f"{row} · {name}" if name and name not in str(row) else str(row)


@admin.site.admin_view
@require_safe
def finding_page(request: HttpRequest) -> HttpResponse:
    words = request.GET.get("q", "").strip()[:LONGEST]
    groups = list(_groups(request, words)) if words else []
    if len(groups) == 1 and len(groups[0]["found"]) == 1:
        return redirect(groups[0]["found"][0][1])
    context = {"title": "Search", "words": words, "groups": groups}
    return TemplateResponse(request, "admin/moorage/found.html", admin.site.each_context(request) | context)
