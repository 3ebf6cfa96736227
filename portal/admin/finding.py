"""One search box for everything. Each admin page is searched by its own `search_fields`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import get_fields_from_path
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.text import capfirst
from django.views.decorators.http import require_safe

from portal.admin.sidebar import navigation
from tenants.admin.base import LongListAdmin
from tenants.admin.cells import list_url, page_url

SHOWN = 6
LONGEST = 200
RECENT = 2000  # of a table that only grows, text is looked for in the newest rows


def _by_id(page: admin.ModelAdmin[Any], words: str) -> Q:
    """Its fields that name one thing, such as a workload's id or a Slurm job's number."""
    found = Q(pk__in=[])
    for path in getattr(page, "id_fields", ()):
        with suppress(ValidationError):
            found |= Q(**{path: get_fields_from_path(page.model, path)[-1].clean(words, None)})
    return found


def _recent(rows: QuerySet[Any]) -> QuerySet[Any]:
    """By a range on its index: given the rows' ids instead, PostgreSQL still reads the whole table."""
    age = str((rows.model._meta.ordering or ["pk"])[0]).removeprefix("-")
    older = rows.order_by(f"-{age}").values_list(age, flat=True)[RECENT : RECENT + 1].first()
    return rows if older is None else rows.filter(**{f"{age}__gt": older})


def _with_relations(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Whatever a row's title may name."""
    keys = [field for field in rows.model._meta.concrete_fields if field.is_relation]
    owners = [f"{key.name}__tenant" for key in keys if hasattr(key.related_model, "tenant_id")]
    return rows.select_related(*(key.name for key in keys), *owners)


def _matches(request: HttpRequest, page: admin.ModelAdmin[Any], words: str) -> list[Any]:
    rows = page.get_queryset(request)
    if isinstance(page, LongListAdmin):
        if named := list(_with_relations(rows).filter(_by_id(page, words))[: SHOWN + 1]):
            return named
        rows = _recent(rows)
    found, _ = page.get_search_results(request, rows, words)
    ids = list(found.values_list("pk", flat=True)[: SHOWN + 1])
    return list(_with_relations(rows).filter(pk__in=ids))


def _groups(request: HttpRequest, words: str) -> Iterator[dict[str, Any]]:
    links = [item for group in navigation(request) for item in group["items"]]
    order = {item["link"]: place for place, item in enumerate(links)}
    if pages := [(item["title"], item["link"]) for item in links if words.lower() in item["title"].lower()]:
        yield {"title": "Pages", "found": pages}
    registry = admin.site._registry
    for model in sorted(registry, key=lambda model: order.get(list_url(model), len(order))):
        rows = _matches(request, registry[model], words) if registry[model].search_fields else []
        if rows:
            yield {
                "title": capfirst(model._meta.verbose_name_plural),
                "found": [(_title(row), page_url(row)) for row in rows[:SHOWN]],
                "more": list_url(model, q=words) if len(rows) > SHOWN else "",
            }


def _long_lists(words: str) -> Iterator[tuple[str, str]]:
    for model, page in admin.site._registry.items():
        if words and isinstance(page, LongListAdmin) and page.search_fields:
            yield str(model._meta.verbose_name_plural), list_url(model, q=words)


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
    context = {"title": "Search", "words": words, "groups": groups, "older": list(_long_lists(words))}
    return TemplateResponse(request, "admin/moorage/found.html", admin.site.each_context(request) | context)
