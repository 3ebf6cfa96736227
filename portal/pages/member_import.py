"""Importing a project's members: a file, a preview, and a confirmation."""

from collections import Counter
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy as _

from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from tenants.actions.importing import import_members, plan_import
from tenants.rosters.reading import as_text, read_roster
from tenants.rosters.sheets import MOST_BYTES

MOST_PROBLEMS_SHOWN = 200


class UploadForm(Form):
    file = forms.FileField(
        label=_("File"),
        widget=forms.FileInput({"accept": ".csv,.tsv,.txt,.xlsx"}),
        help_text=_("CSV or Excel (.xlsx), with up to 2,000 people."),
    )


@page("GET", "POST")
def index(request: PageRequest, project_slug: str) -> HttpResponse:
    actor = request.actor
    project = actor.project(project_slug)
    actor.require("manage_project", project)
    if confirmed := request.POST.get("confirmed"):
        counts = Counter(
            step.change for step in import_members(actor, project, read_roster(confirmed.encode())).steps
        )
        messages.success(
            request, _("Imported: %(add)d added, %(change)d changed and %(keep)d as they were.") % counts
        )
        return redirect("project", project.slug)
    form = UploadForm.posted(request)
    context: dict[str, Any] = {"project": project, "form": form}
    if form.is_valid():
        with form.showing_refusal():
            roster = read_roster(form.cleaned_data["file"].read(MOST_BYTES + 1))
            plan = plan_import(actor, project, roster)
            context |= {
                "plan": plan,
                "problems": plan.problems[:MOST_PROBLEMS_SHOWN],
                "ignored": roster.ignored,
                "confirmed": as_text(roster.entries),
                "changes": sum(step.change != "keep" for step in plan.steps),
            }
    status = 400 if context.get("problems") else form.status
    return render(request, "pages/member_import.html", context, status=status)
