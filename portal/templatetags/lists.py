"""The heading of a column that sorts."""

from typing import Any

from django import template

from portal.pages.listing import Listing

register = template.Library()


@register.inclusion_tag("parts/list/heading.html")
def th(shown: Listing, name: str, classes: str = "") -> dict[str, Any]:
    sort = shown.sorts[name]
    order = {name: "ascending", f"-{name}": "descending"}.get(shown.sort, "")
    descend = order == "ascending" if order else sort.descending
    return {
        "id": f"{shown.prefix}sort-{name}",
        "label": sort.label,
        "classes": classes,
        "order": order,
        "link": shown.link(sort=f"-{name}" if descend else name),
    }
