from django import forms
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from inference.actions.evaluations import ON_A_VOLUME, submit_evaluation
from inference.reading.catalogue import usable_models
from portal.pages.door import PageRequest, page
from portal.pages.fields import count_field, line_field
from portal.pages.forms import Form
from portal.pages.serving.choices import likeliest, offer_models, offer_projects

MOST_UPLOAD_MB = 20


class EvaluationForm(Form):
    model = forms.CharField(label=_("Model"), widget=forms.Select)
    project = forms.CharField(
        label=_("Project"), widget=forms.Select, help_text=_("Its budget pays for the tokens.")
    )
    prompts = forms.FileField(label=_("Prompts"), required=False, help_text=_("A JSON Lines file."))
    path = line_field(_("Or a file's path"), "/data/questions.jsonl", _("On one of the project's volumes."))
    name = line_field(_("Name"), _("Optional"), most=200)
    concurrency = forms.IntegerField(label=_("Prompts at once"), min_value=1, initial=4)
    max_tokens = count_field(_("Most tokens in an answer"), 1)

    def clean_prompts(self) -> bytes:
        upload: UploadedFile | None = self.cleaned_data["prompts"]
        if upload and (upload.size or 0) > MOST_UPLOAD_MB * 10**6:
            too_large = gettext("The file is over %(most)d MB.") % {"most": MOST_UPLOAD_MB}
            raise forms.ValidationError(f"{too_large} {ON_A_VOLUME}")
        return upload.read() if upload else b""

    def clean(self) -> None:
        if self.cleaned_data.get("prompts") == b"" and self.cleaned_data.get("path") == "":
            self.add_error("prompts", gettext("Choose a file, or give the path of one."))


@page("GET", "POST")
def submit(request: PageRequest) -> HttpResponse:
    actor, models = request.actor, usable_models(request.tenant)
    projects = list(actor.projects("submit_work").order_by("name"))
    form = EvaluationForm.posted(request, initial={"model": likeliest(models, request.GET.get("model", ""))})
    offer_projects(form, projects)
    offer_models(form, "model", models)
    if form.is_valid():
        with form.showing_refusal():
            values = dict(form.cleaned_data)
            workload = submit_evaluation(actor, actor.project(values.pop("project")), **values)
            return redirect("workload", workload.pk)
    context = {"form": form, "projects": projects, "models": models}
    return render(request, "pages/models/evaluate.html", context, status=form.status)
