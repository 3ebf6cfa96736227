"""One form for a new customer: the tenant, its brand, its contract and its first owner."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils import timezone
from django.views.decorators.http import require_http_methods
from unfold import widgets

from portal.admin.gpus import stock
from scheduling.actions.onboarding import onboard_tenant
from scheduling.admin.moments import MomentField
from tenants.access import Actor
from tenants.actions.contracts import OWN_FIELDS, Rate, Reserve, Terms
from tenants.admin.base import show_refusal, staff_actor
from tenants.admin.cells import page_url
from tenants.admin.regions import RegionsField
from tenants.errors import Refused
from tenants.logos import MOST_BYTES
from tenants.models import Brand, Contract, Tenant
from tenants.tiers import Tier

TEXT, NUMBER = widgets.UnfoldAdminTextInputWidget, widgets.UnfoldAdminIntegerFieldWidget
STEPS = (
    ("The tenant", ("name", "slug", "regions")),
    ("Its brand", ("color", "logo", "support_email", "domain")),
    ("Its contract", ("reference", "currency", "starts", "ends", "burst", "priority", "purchase_order")),
    ("Its first owner", ("owner", "with_project")),
)


def _like(model: Any, name: str, widget: type[forms.Widget] = TEXT, **options: Any) -> Any:
    return model._meta.get_field(name).formfield(widget=widget, **options)


class OnboardingForm(forms.Form):
    name = _like(Tenant, "name", help_text="As its people know it. Its portal and its mail wear this.")
    slug = _like(Tenant, "slug", help_text="Names the portal's host and the Slurm account, for good.")
    regions = RegionsField("Its work runs only on clusters in these. Empty allows all.")
    color = _like(Brand, "color", widgets.UnfoldAdminColorInputWidget)
    logo = forms.FileField(
        required=False,
        widget=widgets.UnfoldAdminFileFieldWidget,
        help_text="Its owners can change the brand later.",
    )
    support_email = _like(Brand, "support_email")
    domain = _like(Tenant, "domain")
    reference = _like(Contract, "reference")
    currency = _like(Contract, "currency", help_text="An ISO 4217 code, such as EUR.")
    starts = MomentField("In UTC. A date alone means its first instant.")
    ends = MomentField("The first instant that the contract no longer covers.")
    burst = _like(Contract, "burst", NUMBER)
    priority = _like(Contract, "priority", NUMBER)
    purchase_order = _like(Contract, "purchase_order")
    owner = forms.EmailField(
        label="Email", widget=widgets.UnfoldAdminEmailInputWidget, help_text="They get an invitation by mail."
    )
    with_project = forms.BooleanField(
        label="Give them a project, Main, to start in",
        required=False,
        initial=True,
        widget=widgets.UnfoldBooleanSwitchWidget,
    )

    def __init__(self, data: Any = None, files: Any = None) -> None:
        now = timezone.now()
        currency = Contract.objects.order_by("-pk").values_list("currency", flat=True).first()
        term = {"starts": str(now.date()), "ends": str(now.date() + timedelta(days=365))}
        super().__init__(data, files, initial={**term, "currency": currency})
        self.stock = stock(now)
        for model in (one.gpu_model for one in self.stock):
            self.fields[f"reserved:{model}"] = forms.IntegerField(
                min_value=0, required=False, widget=NUMBER({"aria-label": f"Reserved {model}"})
            )
            for tier in Tier:
                label = {"aria-label": f"Price of {tier} {model}"}
                self.fields[f"{tier}:{model}"] = forms.DecimalField(
                    min_value=0, required=False, widget=widgets.UnfoldAdminDecimalFieldWidget(label)
                )

    def steps(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [(title, [self[name] for name in names]) for title, names in STEPS]

    def gpu_rows(self) -> Iterator[tuple[Any, list[forms.BoundField]]]:
        for one in self.stock:
            yield one, [self[f"{kind}:{one.gpu_model}"] for kind in ("reserved", *Tier)]

    def save(self, actor: Actor) -> Tenant:
        values, models = self.cleaned_data, [one.gpu_model for one in self.stock]
        prices = ((model, tier, values[f"{tier}:{model}"]) for model in models for tier in map(str, Tier))
        terms = Terms(
            **{name: values[name] for name in OWN_FIELDS},
            reserved=tuple(Reserve(model, gpus) for model in models if (gpus := values[f"reserved:{model}"])),
            prices=tuple(Rate(*price) for price in prices if price[2] is not None),
        )
        plain = ("slug", "name", "regions", "color", "support_email", "domain", "owner", "with_project")
        logo = values["logo"].read(MOST_BYTES + 1) if values["logo"] else None
        return onboard_tenant(actor, terms=terms, logo=logo, **{name: values[name] for name in plain})


@admin.site.admin_view
@require_http_methods(["GET", "POST"])
def onboarding_page(request: HttpRequest) -> HttpResponse:
    form = OnboardingForm(request.POST, request.FILES) if request.method == "POST" else OnboardingForm()
    if form.is_valid():
        try:
            tenant = form.save(staff_actor(request))
        except Refused as refusal:
            show_refusal(form, refusal)
        else:
            messages.success(request, f"{tenant} is open at {tenant.portal_url}, and its owner is invited.")
            return redirect(page_url(tenant))
    context = {"title": "Onboard a tenant", "form": form, "tiers": [tier.capitalize() for tier in Tier]}
    return TemplateResponse(
        request, "admin/moorage/onboarding.html", admin.site.each_context(request) | context
    )
