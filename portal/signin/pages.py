"""A member's linked accounts, and for owners, each provider's rules and people."""

from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from portal.accounts.sessions import PROVIDER
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.listing import Filter, Sort, listing
from tenants.identity.departures import block_identity, unblock_identity, unlink_identity, visible_identities
from tenants.identity.providers import check_provider, update_provider, visible_providers
from tenants.identity.reconciling import request_reconcile
from tenants.identity.rules import Rule, add_rule, remove_rule, rules_of
from tenants.models import Institution, Project
from tenants.models.identities import Identity, Provider
from tenants.models.projects import PROJECT_ROLES, TENANT_ROLES


def _role_choices(roles: tuple[Any, ...]) -> list[tuple[str, str]]:
    return [(role.value, role.label) for role in roles]


class RuleForm(Form):
    value = forms.CharField(
        label=gettext_lazy("Value"), help_text=gettext_lazy("Such as a group's name or ID. * matches any.")
    )
    claim = forms.CharField(label=gettext_lazy("In the claim"), required=False)
    project = forms.ChoiceField(label=gettext_lazy("Project"), required=False)
    role = forms.ChoiceField(
        label=gettext_lazy("Role"), required=False, help_text=gettext_lazy("In a project, member by default.")
    )
    institution = forms.ChoiceField(label=gettext_lazy("Institution"), required=False)

    def __init__(self, *args: Any, provider: Provider, **options: Any) -> None:
        super().__init__(*args, **options)
        fields: Any = self.fields
        fields["claim"].widget.attrs["placeholder"] = provider.groups_claim
        fields["project"].choices = [
            ("", _("The whole tenant")),
            *Project.objects.values_list("slug", "name"),
        ]
        fields["institution"].choices = [("", _("None")), *Institution.objects.values_list("slug", "name")]
        fields["role"].choices = [
            ("", _("None")),
            (_("In a project"), _role_choices(PROJECT_ROLES)),
            (_("In the tenant"), _role_choices(TENANT_ROLES)),
        ]


class AdmitsForm(Form):
    admits = forms.ChoiceField(label=gettext_lazy("It lets in"), choices=Provider.Admits.choices)


def _provider(request: PageRequest, provider_id: int) -> Provider:
    request.actor.require("manage_tenant", request.tenant)
    return get_object_or_404(visible_providers(request.actor), pk=provider_id)


@page("GET")
def index(request: PageRequest) -> HttpResponse:
    actor = request.actor
    manages = actor.can("manage_tenant", request.tenant)
    own = {row.provider_id: row for row in visible_identities(actor).filter(user=actor.user)}
    providers = Provider.objects.annotate(people=Count("identities", Q(identities__state="active")))
    context = {
        "rows": [(p, own.get(p.pk)) for p in providers.order_by("id") if p.enabled or manages],
        "manages": manages,
        "may_link": PROVIDER not in request.session and not actor.onlooker,
    }
    return render(request, "signin/index.html", context)


@page("GET", "POST")
def detail(request: PageRequest, provider_id: int) -> HttpResponse:
    provider = _provider(request, provider_id)
    form = RuleForm.posted(request, provider=provider)
    if form.is_valid():
        with form.showing_refusal():
            add_rule(request.actor, provider, Rule(**form.cleaned_data))
            messages.success(request, _("The rule was added."))
            return redirect("provider", provider.pk)
    context = {
        "provider": provider,
        "form": form,
        "admits": AdmitsForm(initial={"admits": provider.admits}),
        "rules": listing(
            request,
            rules_of(provider),
            search=["value", "claim", "project__name", "institution__name"],
            sorts=[Sort("value", _("Value"), "value")],
            prefix="r-",
            anchor="rules",
        ),
        "people": listing(
            request,
            visible_identities(request.actor).filter(provider=provider),
            search=["user__email", "user__name", "subject"],
            filters=[Filter("state", _("State"), _("Any state"), Identity.State.choices)],
            sorts=[
                Sort("person", _("Person"), "user__email"),
                Sort("signed-in", _("Signed in"), "signed_in_at", descending=True),
            ],
            sorted_by="person",
            anchor="people",
        ),
    }
    return render(request, "signin/provider.html", context, status=form.status)


@page("POST")
def change(request: PageRequest, provider_id: int) -> HttpResponse:
    actor, provider = request.actor, _provider(request, provider_id)
    if "check" in request.POST:
        messages.success(request, check_provider(actor, provider))
    elif "reconcile" in request.POST:
        request_reconcile(actor, provider)
        messages.success(request, _("Its people are being read."))
    else:
        update_provider(actor, provider, **AdmitsForm.posted(request).values())
        messages.success(request, _("Saved."))
    return redirect("provider", provider.pk)


@page("POST")
def drop_rule(request: PageRequest, provider_id: int, rule_id: int) -> HttpResponse:
    remove_rule(request.actor, _provider(request, provider_id), rule_id)
    messages.success(request, _("The rule was removed."))
    return redirect("provider", provider_id)


@page("POST")
def change_identity(request: PageRequest, identity_id: int, verb: str) -> HttpResponse:
    identity = get_object_or_404(visible_identities(request.actor), pk=identity_id)
    acts = {
        "block": (block_identity, _("%(email)s is blocked.")),
        "unblock": (unblock_identity, _("%(email)s may sign in again.")),
        "unlink": (unlink_identity, _("%(email)s is no longer linked.")),
    }
    act, outcome = acts[verb]
    act(request.actor, identity)
    messages.success(request, outcome % {"email": identity.user.email})
    if identity.user == request.actor.user:
        return redirect("providers")
    return redirect("provider", identity.provider_id)
