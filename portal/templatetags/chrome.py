"""What surrounds every page: the brand, the navigation and the icons."""

from dataclasses import dataclass

from django import template
from django.conf import settings
from django.urls import reverse
from django.utils.html import format_html

from portal.pages.brand import Look, look_of
from portal.pages.navigation import SECTIONS
from portal.pages.newcomers import FOR_NEWCOMERS, is_newcomer

register = template.Library()


@dataclass(frozen=True, slots=True)
class Section:
    group: str
    name: str
    label: str
    url: str
    current: bool


@register.simple_tag(takes_context=True)
def host_look(context: template.Context) -> Look:
    """The page for a server error has no request, and so asks nothing of the database."""
    return look_of(getattr(context.get("request"), "tenant", None))


@register.simple_tag
def operator_name() -> str:
    return settings.OPERATOR_NAME


@register.simple_tag(takes_context=True)
def sections(context: template.Context) -> dict[str, Section]:

    request = context["request"]
    actor, newcomer = request.actor, is_newcomer(request.actor)
    needed = {permission for *_, permission in SECTIONS if permission}
    held = {"", *(permission for permission in needed if actor.can(permission, request.tenant))}
    urls = {name: reverse(name) for _, name, _, permission in SECTIONS if permission in held}
    inside = [
        url for url in urls.values() if request.path == url or (url != "/" and request.path.startswith(url))
    ]
    here = max(inside, key=len, default="")
    return {
        name: Section(str(group), name, str(label), urls[name], urls[name] == here)
        for group, name, label, _ in SECTIONS
        if name in urls and (not newcomer or name in FOR_NEWCOMERS or urls[name] == here)
    }


@register.simple_tag
def icon(name: str) -> str:
    return format_html('<svg class="icon" aria-hidden="true"><use href="#icon-{}"/></svg>', name)
