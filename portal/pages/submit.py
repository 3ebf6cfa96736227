from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from portal.pages.door import PageRequest, page
from portal.pages.submit_form import SubmitForm
from scheduling.actions.previewing import preview_workload
from scheduling.actions.submitting import submit_workload
from scheduling.job_templates import TEMPLATES, find_template
from tenants.standing import standing


@page("GET", "POST")
def submit(request: PageRequest) -> HttpResponse:
    actor, template = request.actor, None
    chosen = {name: request.GET.get(name, "") for name in ("project", "reservation")}
    form = SubmitForm.posted(request, actor=actor, **chosen)
    if form.is_valid():
        with form.showing_refusal():
            project = actor.project(form.cleaned_data["project"])
            workload = submit_workload(actor, project, form.submission(), form.cleaned_data["key"])
            return redirect("workload", workload.pk)
    if form.is_bound:
        form.prepare_for_another_try()
    elif slug := request.GET.get("template"):
        form.start_from(template := find_template(slug))
    context = {
        "form": form,
        "templates": TEMPLATES,
        "template": template,
        "standing": standing(request.tenant, timezone.now()),
    }
    return render(request, "pages/workloads/submit.html", context, status=form.status)


@page("POST")
def check(request: PageRequest) -> HttpResponse:
    actor, draft = request.actor, None
    form = SubmitForm.posted(request, actor=actor)
    if form.is_valid():
        with form.showing_refusal():
            draft = preview_workload(actor, actor.project(form.cleaned_data["project"]), form.submission())
    return render(request, "pages/workloads/check.html", {"form": form, "draft": draft})
