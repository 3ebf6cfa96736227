from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.text import format_lazy
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from portal.pages.credentials import STATES, sorts, works
from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.listing import listing
from tenants.actions.tokens import DEFAULT_DAYS, MOST_DAYS, create_token, revoke_token, visible_tokens


class TokenForm(Form):
    name = forms.CharField(
        label=_("Name"), required=False, help_text=_("Where it will be used, so that you know it later.")
    )
    days = forms.IntegerField(
        label=_("Days until it expires"),
        initial=DEFAULT_DAYS,
        help_text=format_lazy(_("Up to {most}."), most=MOST_DAYS),
    )


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    actor, form, secret = request.actor, TokenForm.posted(request), ""
    assert actor.user is not None
    if form.is_valid():
        with form.showing_refusal():
            # No redirect follows: carrying the secret to another page would mean storing it.
            _, secret = create_token(actor, actor.user, request.tenant, **form.cleaned_data)
            form = TokenForm()
    tokens = visible_tokens(actor).annotate(works=works()).order_by("-works", "-id")
    shown = listing(request, tokens, search=["name", "hint"], filters=[STATES], sorts=sorts(gettext("Token")))
    context = {"form": form, "secret": secret, "page": shown, "url_base": settings.URL_BASE}
    return render(request, "pages/tokens.html", context, status=form.status)


@page("POST")
def revoke(request: PageRequest, token_id: int) -> HttpResponse:
    token = get_object_or_404(visible_tokens(request.actor), pk=token_id)
    revoke_token(request.actor, token)
    messages.success(request, gettext("The token %(hint)s… no longer works.") % {"hint": token.hint})
    return redirect("tokens")
