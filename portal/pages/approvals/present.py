"""What somebody has now, to show beside the form on which they ask for more."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.utils import timezone
from django.utils.http import urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from federation.actions.folders import in_units, usable_folders
from inference.reading.budgets import windows_of
from portal.approvals.effects import figure, local
from scheduling.actions.quotas import visible_quotas
from tenants.access import Actor
from tenants.models import Project
from tenants.models.approvals import Kind

MOST_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Holding:
    name: str
    amount: str
    query: str  # fills the form in for it


def _quotas(actor: Actor) -> Iterator[Holding]:
    for quota in visible_quotas(actor)[:MOST_SHOWN]:
        places = {"project": quota.project, "institution": quota.institution}
        query = {name: place.slug if place else "" for name, place in places.items()}
        query |= {"per": quota.per, "gpu_model": quota.gpu_model, "cluster": str(quota.cluster or "")}
        yield Holding(capfirst(quota.title), figure(quota.amount), urlencode(query))


def _budgets(projects: Sequence[Project]) -> Iterator[Holding]:
    windows = windows_of(projects, timezone.now())
    for project in projects:
        for window in windows[project.pk]:
            if window.next_budget is not None:
                words = {"units": figure(window.next_budget), "per": window.per}
                query = urlencode({"project": project.slug, "per": window.per})
                yield Holding(project.name, _("%(units)s a %(per)s") % words, query)


def _folders(projects: Sequence[Project]) -> Iterator[Holding]:
    for folder in usable_folders().filter(project__in=projects)[:MOST_SHOWN]:
        quota = _("no limit") if folder.quota_bytes is None else in_units(folder.quota_bytes)
        amount = _("%(used)s of %(quota)s") % {"used": in_units(folder.used_bytes), "quota": quota}
        query = urlencode({"project": folder.project.slug, "volume": folder.volume.name})
        yield Holding(f"{folder.project.name}, {folder.volume}", amount, query)


def holdings(actor: Actor, kind: str, projects: Sequence[Project]) -> list[Holding]:
    if kind == Kind.RENEWAL:
        ending = [(project, project.expires_at) for project in projects[:MOST_SHOWN] if project.expires_at]
        return [Holding(p.name, local(ends), urlencode({"project": p.slug})) for p, ends in ending]
    readers = {Kind.QUOTA: _quotas(actor), Kind.BUDGET: _budgets(projects), Kind.STORAGE: _folders(projects)}
    return list(readers.get(Kind(kind), ()))[:MOST_SHOWN]
