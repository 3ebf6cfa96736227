"""A button on a row's page, which states an action's effect and asks before it calls the action."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from unfold.decorators import action
from unfold.enums import ActionVariant
from unfold.widgets import UnfoldAdminTextareaWidget

from tenants.admin.base import ReadOnlyAdmin, show_refusal, staff_actor
from tenants.admin.cells import list_url, page_url
from tenants.errors import Conflict, Refused


class ReasonForm(forms.Form):
    reason = forms.CharField(
        max_length=1000, widget=UnfoldAdminTextareaWidget({"rows": 3}), help_text="It is kept on record."
    )


@dataclass(frozen=True)
class ShownOnce:
    secret: str


Outcome = str | ShownOnce | HttpResponse


def digest_of(lines: Sequence[str]) -> str:
    """What a form sends as `seen`, to say which lines it showed."""
    return hashlib.sha256(repr(lines).encode()).hexdigest() if lines else ""


@dataclass(frozen=True, kw_only=True)
class Operation:
    """Decorates `method(admin, actor, row, **the form's values)`, which returns what to show."""

    label: str
    icon: str
    question: str  # a format string, which is given the row
    effect: str
    form: type[forms.Form] = forms.Form
    danger: bool = False
    # Only hides the button. The action has the last word.
    offered: Callable[[Any], bool] = lambda row: True
    # What is agreed to, line by line. If it changes while the page is open, the page asks again.
    lines: Callable[[Any], Sequence[str]] = lambda row: ()

    def __call__(self, method: Callable[..., Outcome]) -> Any:
        def view(admin: ReadOnlyAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
            return self._respond(method, admin, request, object_id)

        variant = ActionVariant.DANGER if self.danger else ActionVariant.DEFAULT
        button = action(view, description=self.label, icon=self.icon, variant=variant)
        button.offered = self.offered
        return button

    def _respond(
        self,
        method: Callable[..., Outcome],
        admin: ReadOnlyAdmin,
        request: HttpRequest,
        object_id: str,
    ) -> HttpResponse:
        row = admin.get_object(request, object_id)
        if row is None:
            raise Http404(f"There is no such {admin.opts.verbose_name}.")
        lines = self.lines(row)
        seen = digest_of(lines)
        form = self.form(request.POST if request.method == "POST" else None)
        if form.is_valid():
            try:
                if request.POST.get("seen", "") != seen:
                    raise Conflict("The list has changed since this page was opened. Read it again.")
                with transaction.atomic():
                    outcome = method(admin, staff_actor(request), row, **form.cleaned_data)
            except Refused as refusal:
                show_refusal(form, refusal)
            else:
                if isinstance(outcome, HttpResponse):
                    return outcome
                if isinstance(outcome, ShownOnce):
                    shown = {"title": str(row), "secret": outcome.secret, "back": page_url(row)}
                    context = admin.admin_site.each_context(request) | shown
                    return TemplateResponse(request, "admin/moorage/secret.html", context)
                messages.success(request, outcome)
                remains = admin.get_queryset(request).filter(pk=row.pk).exists()
                return redirect(page_url(row) if remains else list_url(admin.model))
        context = {
            "title": self.question.format(row),
            "opts": admin.opts,
            "original": row,
            "label": self.label,
            "effect": self.effect,
            "danger": self.danger,
            "lines": lines,
            "seen": seen,
            "form": form,
            "back": page_url(row),
        }
        return TemplateResponse(
            request, "admin/moorage/confirm.html", admin.admin_site.each_context(request) | context
        )
