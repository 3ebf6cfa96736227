"""Searching, filtering, sorting and paging a list by the query string. It takes a queryset or a sequence."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import BooleanField, F, Func, Q, QuerySet
from django.http import HttpRequest, QueryDict
from django.utils.translation import gettext, gettext_lazy
from django_stubs_ext import StrOrPromise

from tenants.errors import Refused
from tenants.models import Project

PAGE_SIZE = 25
COUNTED_AHEAD = 1000  # counting further would cost as much as the table is long
MOST_SEARCHED = 200
MOST_WORDS = 8
MOST_PAGE_DIGITS = 9


@dataclass(frozen=True, slots=True)
class Sort:
    """`by` is a path such as "user__email", or else an expression or, for a sequence, a function."""

    name: str
    label: StrOrPromise
    by: Any = None
    descending: bool = False  # what the first click gives


@dataclass(frozen=True, slots=True)
class Filter:
    """`by` is a path that must equal the value, or a function of the value: to a Q, or to a test of a row."""

    name: str
    label: StrOrPromise
    anything: StrOrPromise
    choices: Sequence[tuple[Any, StrOrPromise]]
    by: str | Callable[[str], Any] = ""
    closed: bool = True  # otherwise a value that isn't offered matches nothing, and is no mistake


def project_filter(projects: Iterable[Project], by: str = "project__slug") -> Filter:
    choices = [(project.slug, project.name) for project in projects]
    return Filter("project", gettext_lazy("Project"), gettext_lazy("Any project"), choices, by, closed=False)


@dataclass(slots=True)
class Listing:
    """One page of rows, and what the parts in templates/parts/list/ need to offer another."""

    query: QueryDict
    prefix: str
    anchor: str
    searchable: bool
    q: str
    filters: list[tuple[Filter, str]]
    sorts: dict[str, Sort]
    sort: str
    rows: list[Any] = field(default_factory=list)
    number: int = 1
    first: int = 0
    total: int = 0
    more: bool = False  # than `total`

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def filtered(self) -> bool:
        return any(value for _, value in self.filters)

    @property
    def narrowed(self) -> bool:
        return bool(self.q) or self.filtered

    @property
    def last(self) -> int:
        return self.first + len(self.rows) - 1

    def link(self, **changes: object) -> str:
        """To the first page, unless `page` is among the changes."""
        query = self.query.copy()
        for name, value in ({"page": None} | changes).items():
            query.pop(self.prefix + name, None)
            if value:
                query[self.prefix + name] = str(value)
        return f"?{query.urlencode()}"

    @property
    def previous(self) -> str:
        return self.link(page=self.number - 1) + self.anchor if self.number > 1 else ""

    @property
    def next(self) -> str:
        return self.link(page=self.number + 1) + self.anchor if self.last < self.total else ""

    @property
    def cleared(self) -> str:
        return self.link(q=None, **{each.name: None for each, _ in self.filters}) + self.anchor

    @property
    def kept(self) -> list[tuple[str, str]]:
        """The parameters that belong to the rest of the page."""
        own = {self.prefix + name for name in ("q", "sort", "page", *(each.name for each, _ in self.filters))}
        return [(name, value) for name, values in self.query.lists() if name not in own for value in values]


def _value(row: object, by: Any) -> Any:
    if callable(by):
        return by(row)
    return reduce(lambda holder, name: None if holder is None else getattr(holder, name), by.split("__"), row)


def _narrow_queryset(rows: QuerySet, shown: Listing, search: Sequence[Any]) -> QuerySet:
    for word in shown.q.split()[:MOST_WORDS]:
        tests = (by(word) if callable(by) else Q((f"{by}__icontains", word)) for by in search)
        rows = rows.filter(reduce(or_, tests))
    for each, value in shown.filters:
        if value:
            rows = rows.filter(each.by(value) if callable(each.by) else Q((each.by or each.name, value)))
    if sort := shown.sorts.get(shown.sort.removeprefix("-")):
        by = sort.name if sort.by is None else sort.by
        if not isinstance(by, str):
            rows, by = rows.alias(sorted_by=by), "sorted_by"  # order_by takes no aggregate
        usual = rows.query.order_by or rows.model._meta.ordering or ()
        rows = rows.order_by(F(by).desc() if shown.sort.startswith("-") else F(by).asc(), *usual)
    if not rows.query.values_select:
        # Rows that tie would otherwise wander between pages.
        rows = rows.order_by(*(rows.query.order_by or rows.model._meta.ordering or ()), "pk")
    return rows


def _narrow_sequence(rows: list[Any], shown: Listing, search: Sequence[Any]) -> list[Any]:
    for word in shown.q.casefold().split()[:MOST_WORDS]:
        rows = [row for row in rows if any(word in str(_value(row, by) or "").casefold() for by in search)]
    for each, value in shown.filters:
        if value and callable(each.by):
            rows = list(filter(each.by(value), rows))
        elif value:
            rows = [row for row in rows if str(_value(row, each.by or each.name)) == value]
    if sort := shown.sorts.get(shown.sort.removeprefix("-")):

        def key(row: object) -> tuple[bool, Any]:
            value = _value(row, sort.by or sort.name)
            return value is None, value.casefold() if isinstance(value, str) else value

        rows = sorted(rows, key=key, reverse=shown.sort.startswith("-"))
    return rows


class Among(Func):
    """Unlike IN (subquery), which the planner may turn into a join over the whole table."""

    template = "%(expressions)s)"
    arg_joiner = " = ANY("
    output_field = BooleanField()


def _cut(rows: QuerySet | list[Any], shown: Listing, size: int) -> None:
    reach = (shown.number - 1) * size + max(size, COUNTED_AHEAD)
    keys = None
    if isinstance(rows, list):
        found = len(rows)
    elif shown.q and not rows.query.values_select:
        keys = list(rows.values_list("pk", flat=True)[: reach + 1])  # a search reads every row, so only once
        found = len(keys)
    else:
        found = rows.order_by()[: reach + 1].count()
    shown.more = found > reach and not isinstance(rows, list)
    shown.total = reach if shown.more else found
    shown.number = min(shown.number, max(1, -(-found // size)))
    start = (shown.number - 1) * size
    shown.first = start + 1
    if isinstance(rows, list) or rows.query.values_select:
        shown.rows = list(rows[start : start + size])
    elif keys is not None:
        shown.rows = list(rows.filter(pk__in=keys[start : start + size]))
    else:
        # Only keys are sorted and skipped; whole rows and their joins are read for this page alone.
        shown.rows = list(rows.filter(Among("pk", ArraySubquery(rows.values("pk")[start : start + size]))))


def listing(
    request: HttpRequest,
    rows: Iterable[Any],
    *,
    search: Sequence[Any] = (),
    filters: Sequence[Filter] = (),
    sorts: Sequence[Sort] = (),
    sorted_by: str = "",
    size: int = PAGE_SIZE,
    prefix: str = "",
    anchor: str = "",
) -> Listing:
    """Reads q, sort, page and each filter's name. Without a sort, the rows keep the order that they came in.

    Each word of q must be in one of `search`, which has paths and functions: for a queryset of the word, to a
    Q, and for a sequence of a row, to its text.
    """

    def asked(name: str) -> str:
        return request.GET.get(prefix + name, "").strip()

    shown = Listing(
        query=request.GET,
        prefix=prefix,
        anchor=anchor and f"#{anchor}",
        searchable=bool(search),
        q=asked("q") if search else "",
        filters=[(each, asked(each.name)) for each in filters],
        sorts={sort.name: sort for sort in sorts},
        sort=asked("sort") or sorted_by,
    )
    if len(shown.q) > MOST_SEARCHED:
        raise Refused(gettext("Search for %(most)d characters at most.") % {"most": MOST_SEARCHED})
    if shown.sort and shown.sort.removeprefix("-") not in shown.sorts:
        raise Refused(gettext("This list can't be sorted by “%(name)s”.") % {"name": shown.sort[:40]})
    for each, value in shown.filters:
        if value and each.closed and value not in {str(choice) for choice, _ in each.choices}:
            words = gettext("%(label)s: “%(value)s” is not one of the choices.")
            raise Refused(words % {"label": each.label, "value": value[:40]})
    page = asked("page")
    shown.number = max(1, int(page[:MOST_PAGE_DIGITS])) if page.isdecimal() else 1
    if isinstance(rows, QuerySet):
        _cut(_narrow_queryset(rows, shown, search), shown, size)
    else:
        _cut(_narrow_sequence(list(rows), shown, search), shown, size)
    return shown
