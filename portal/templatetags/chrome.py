"""What surrounds every page: the brand, the navigation and the icons."""

from dataclasses import dataclass

from django import template
from django.conf import settings
from django.urls import reverse
from django.utils.html import format_html

from portal.pages.brand import Look, look_of

register = template.Library()

# Each with its group, and the permission that it needs.
SECTIONS = (
    ("", "home", "Dashboard", ""),
    ("", "projects", "Projects", ""),
    ("", "usage", "Usage", ""),
    ("Compute", "workloads", "Workloads", ""),
    ("Compute", "reservations", "Reservations", ""),
    ("Compute", "quotas", "Quotas", ""),
    ("Inference", "models", "Models", ""),
    ("Inference", "playground", "Playground", ""),
    ("Inference", "services", "Services", ""),
    ("Inference", "keys", "Keys", ""),
    ("Inference", "budgets", "Budgets", ""),
    ("Account", "contract", "Contract", "view_billing"),
    ("Account", "tokens", "API tokens", ""),
    ("Account", "settings", "Settings", "manage_tenant"),
)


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
    request, found = context["request"], {}
    for group, name, label, permission in SECTIONS:
        if not permission or request.actor.can(permission, request.tenant):
            url = reverse(name)
            current = request.path == url or (url != "/" and request.path.startswith(url))
            found[name] = Section(group, name, label, url, current)
    return found


@register.simple_tag
def icon(name: str) -> str:
    return format_html('<svg class="icon" aria-hidden="true"><use href="#icon-{}"/></svg>', name)
