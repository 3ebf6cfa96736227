from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator
from unfold.widgets import UnfoldAdminTextareaWidget

from tenants.access import Actor
from tenants.actions.requests import approve_request, reject_request
from tenants.admin.base import LongListAdmin
from tenants.admin.cells import NOTHING, bullets, state_column, time_column
from tenants.admin.operations import Operation
from tenants.models import ChangeRequest

NOT_LISTED = "The cluster's site worker hasn't listed the changes yet."


class NoteForm(forms.Form):
    note = forms.CharField(
        required=False,
        max_length=1000,
        widget=UnfoldAdminTextareaWidget({"rows": 3}),
        help_text="It becomes the request's result.",
    )


def _pending(request: ChangeRequest) -> bool:
    return request.state == ChangeRequest.State.PENDING


@admin.register(ChangeRequest)
class ChangeRequestAdmin(LongListAdmin):
    list_display = ["number", "status", "kind", "cluster", "tenant", "why", "requester", "created"]
    list_select_related = ["tenant"]
    list_filter = ["state", "kind", "tenant", "created_at"]
    link_filters = ["cluster"]
    search_fields = ["cluster__exact", "requester", "reason"]
    search_help_text = "Cluster, requester or reason"
    fieldsets = [
        (
            None,
            {"fields": ["status", "kind", "cluster", "tenant", "requester", "reason", "created", "listed"]},
        ),
        ("Outcome", {"fields": ["decided_by", "result", "tries", "finished"]}),
    ]
    actions_detail = ["approve", "reject"]

    status = state_column()
    created = time_column("created_at", "filed")
    finished = time_column("finished_at", "finished")

    def get_queryset(self, request: HttpRequest) -> QuerySet[ChangeRequest]:
        return super().get_queryset(request).defer("changes", "result")

    @admin.display(description="request")
    def number(self, request: ChangeRequest) -> str:
        return f"#{request.pk}"

    @admin.display(description="reason")
    def why(self, request: ChangeRequest) -> str:
        return Truncator(request.reason).chars(70)

    @admin.display(description="changes")
    def listed(self, request: ChangeRequest) -> str:
        return NOT_LISTED if _pending(request) and not request.changes else bullets(request.changes)

    def decided_by(self, request: ChangeRequest) -> str:
        return str(request.approver or (f"rule: {request.rule}" if request.rule else NOTHING))

    @Operation(
        label="Approve",
        icon="check",
        question="Approve request {0.pk}, on {0.cluster}?",
        effect="The cluster's site worker makes the changes below. "
        "If by then more would change, it makes none and files a new request.",
        offered=_pending,
        lines=lambda request: request.changes or [NOT_LISTED],
    )
    def approve(self, actor: Actor, request: ChangeRequest) -> str:
        approve_request(actor, request)
        return f"Request {request.pk} is approved."

    @Operation(
        label="Reject",
        icon="close",
        question="Reject request {0.pk}, on {0.cluster}?",
        effect="Nothing changes on the cluster, which keeps enforcing the policy that it has.",
        form=NoteForm,
        danger=True,
        offered=_pending,
    )
    def reject(self, actor: Actor, request: ChangeRequest, note: str) -> str:
        reject_request(actor, request, note)
        return f"Request {request.pk} is rejected."
