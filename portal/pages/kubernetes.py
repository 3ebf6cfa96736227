from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Case, Q, When
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import content_disposition_header
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from federation.kubernetes import names
from federation.models import Node
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.listing import Filter, Sort, listing
from portal.templatetags.words import word
from scheduling.lending import loans
from scheduling.lending.kubeconfigs import USUAL_HOURS, request_kubeconfig
from tenants.models import Project
from tenants.tiers import Tier

PAGE_SIZE = 10
STANDS = Q(workload__ended_at=None)
SORTS = (
    Sort("name", _("Loan"), "workload__name"),
    Sort("due", _("Due back"), "due_at", descending=True),
)
PHASES = Filter(
    "phase",
    _("State"),
    _("In any state"),
    [("unfinished", _("Not yet returned")), ("over", _("Returned"))],
    lambda phase: STANDS if phase == "unfinished" else ~STANDS,
)


class LoanForm(Form):
    project = forms.CharField(label=_("Project"), widget=forms.Select)
    gpu_model = forms.CharField(label=_("GPU model"), widget=forms.Select)
    cluster = forms.CharField(label=_("Cluster"), required=False, widget=forms.Select)
    count = forms.IntegerField(label=_("Nodes"), min_value=1, initial=1)
    hours = forms.IntegerField(label=_("Hours"), min_value=1, max_value=100_000, initial=4)
    tier = forms.CharField(label=_("Tier"), required=False, widget=forms.Select)

    def __init__(self, *args: Any, nodes: Sequence[Node], projects: Sequence[Project]) -> None:
        super().__init__(*args)
        models = sorted({node.gpu_model for node in nodes}, key=lambda model: (not model, model))
        choices = {
            "project": [(project.slug, project.name) for project in projects],
            "gpu_model": [(model or "none", model.upper() or gettext("No GPUs")) for model in models],
            "cluster": [("", gettext("Any")), *sorted({(node.cluster.name,) * 2 for node in nodes})],
            "tier": [("", gettext("The project's usual one")), *((tier.value, word(tier)) for tier in Tier)],
        }
        for name, offered in choices.items():
            self.fields[name].widget.choices = offered


class KubeconfigForm(Form):
    cluster = forms.CharField(label=_("Cluster"), required=False)


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    actor, projects = request.actor, list(request.actor.projects())
    overlays = loans.overlays_for(*(projects or [Project(tenant=request.tenant)]))
    nodes, own = loans.lendable_nodes(overlays), list(actor.projects("submit_work"))
    form = LoanForm.posted(request, nodes=nodes, projects=own)
    if form.is_valid():
        with form.showing_refusal():
            values = dict(form.cleaned_data)
            project, time = actor.project(values.pop("project")), f"{values.pop('hours')}:00:00"
            count = len(loans.borrow_nodes(actor, project, time=time, **values))
            words = ngettext("Asked for %(count)d node.", "Asked for %(count)d nodes.", count)
            messages.success(request, words % {"count": count})
            return redirect("kubernetes")

    rows = loans.visible_loans(actor).order_by(Case(When(STANDS, then=0), default=1), "-workload__created_at")
    search = ["workload__name", "workload__id", "node", "workload__project__name"]
    context = {
        "overlays": overlays,
        "form": form,
        "may_borrow": bool(own and nodes),
        "managed": list(actor.projects("manage_project")),
        "namespaces": [(each, names.namespace(request.tenant.slug, each.slug)) for each in projects],
        "tenant_key": names.TENANT,
        "hours": USUAL_HOURS,
        "page": listing(request, rows, search=search, filters=[PHASES], sorts=SORTS, size=PAGE_SIZE),
    }
    return render(
        request, f"pages/kubernetes/{'loans' if request.htmx else 'index'}.html", context, status=form.status
    )


@page("POST")
def give_back(request: PageRequest, loan_id: str) -> HttpResponse:
    loans.take_back(request.actor, loans.find_loan(request.actor, loan_id))
    messages.success(request, gettext("The loan is ending. Any pods on its node are being evicted."))
    return redirect("kubernetes")


@page("POST")
def kubeconfig(request: PageRequest) -> HttpResponse:
    issued = request_kubeconfig(request.actor, KubeconfigForm(request.POST).values()["cluster"])
    disposition = content_disposition_header(True, f"{request.tenant.slug}-{issued.cluster}.kubeconfig")
    return HttpResponse(issued.kubeconfig, "application/yaml", headers={"Content-Disposition": disposition})
