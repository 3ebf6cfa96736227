from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator

from tenants.admin.base import LongListAdmin
from tenants.admin.cells import NOTHING, bullets, table, time_column
from tenants.models import AuditEntry

# Every other list in an entry's details is the old and the new value of a field.
LISTS = frozenset({"changes", "repairs", "requests"})


def _detail(name: str, value: object) -> object:
    if not isinstance(value, list):
        return NOTHING if value in ("", None) else value
    if name in LISTS or len(value) != 2:
        return bullets(value)
    return " → ".join(str(side) or "(empty)" for side in value)


@admin.register(AuditEntry)
class AuditEntryAdmin(LongListAdmin):
    list_display = ["time", "actor", "action", "about", "tenant"]
    list_select_related = ["tenant"]
    list_filter = ["at", "tenant"]
    search_fields = ["actor", "action", "subject"]
    search_help_text = "Actor, action or subject"
    fields = ["time", "actor", "action", "subject", "tenant", "particulars"]

    time = time_column("at", "time")

    def get_queryset(self, request: HttpRequest) -> QuerySet[AuditEntry]:
        return super().get_queryset(request).defer("details")

    @admin.display(description="subject")
    def about(self, entry: AuditEntry) -> str:
        return Truncator(entry.subject).chars(70)

    @admin.display(description="details")
    def particulars(self, entry: AuditEntry) -> str:
        return table([], ((name, _detail(name, value)) for name, value in entry.details.items()))
