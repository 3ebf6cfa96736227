from typing import Any

from django.db.models import QuerySet
from django_filters import CharFilter, FilterSet


class ProjectFilter(FilterSet):
    tenant = CharFilter("project__tenant__slug")
    project = CharFilter(method="in_project", help_text="SLUG, or TENANT/SLUG.")

    def in_project(self, rows: QuerySet[Any], _name: str, project: str) -> QuerySet[Any]:
        tenant, _, slug = project.rpartition("/")
        rows = rows.filter(project__slug=slug)
        return rows.filter(project__tenant__slug=tenant) if tenant else rows
