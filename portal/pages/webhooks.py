"""A tenant's webhooks, for its owners."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext_lazy as _

from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.listing import Filter, Sort, listing
from tenants.actions import webhooks
from tenants.models.webhooks import Delivery, Webhook


class WebhookForm(Form):
    url = forms.CharField(label=_("URL"), widget=forms.URLInput, help_text=_("A public HTTPS address."))
    events = forms.CharField(
        label=_("Events"), required=False, help_text=_("Such as workload.ended member.*. Empty means all.")
    )

    def clean_events(self) -> list[str]:
        return self.cleaned_data["events"].replace(",", " ").split()


class ChangeForm(WebhookForm):
    enabled = forms.BooleanField(label=_("Send events"), required=False)


class ButtonForm(Form):
    again = forms.IntegerField(required=False, min_value=0, max_value=2**63 - 1)


def _form_of(webhook: Webhook) -> ChangeForm:
    return ChangeForm(
        initial={"url": webhook.url, "events": " ".join(webhook.events), "enabled": webhook.enabled}
    )


def _show(request: PageRequest, webhook: Webhook, form: ChangeForm, secret: str = "") -> HttpResponse:
    deliveries = listing(
        request,
        webhook.deliveries.defer("body"),
        search=["type", "event_id"],
        filters=[Filter("state", _("State"), _("Any state"), Delivery.State.choices)],
        sorts=[Sort("type", _("Event"), "type"), Sort("created", _("When"), "pk", descending=True)],
    )
    context = {"webhook": webhook, "form": form, "page": deliveries, "secret": secret}
    return render(request, "pages/webhooks/detail.html", context, status=form.status)


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    rows, form = webhooks.visible_webhooks(request.actor), WebhookForm.posted(request)
    if form.is_valid():
        with form.showing_refusal():
            webhook, secret = webhooks.create_webhook(request.actor, request.tenant, **form.cleaned_data)
            return _show(request, webhook, _form_of(webhook), secret)
    return render(request, "pages/webhooks/index.html", {"webhooks": rows, "form": form}, status=form.status)


@page("GET", "POST")
def detail(request: PageRequest, webhook_id: int) -> HttpResponse:
    actor, posted = request.actor, request.POST
    webhook = get_object_or_404(webhooks.visible_webhooks(actor), pk=webhook_id)
    if request.method != "POST":
        return _show(request, webhook, _form_of(webhook))
    if "renew" in posted:
        return _show(request, webhook, _form_of(webhook), webhooks.renew_secret(actor, webhook))
    if "delete" in posted:
        webhooks.delete_webhook(actor, webhook)
        messages.success(request, _("The webhook is deleted."))
        return redirect("webhooks")
    if "ping" in posted:
        webhooks.ping_webhook(actor, webhook)
    elif again := ButtonForm(posted).values()["again"]:
        webhooks.deliver_again(actor, get_object_or_404(webhook.deliveries, pk=again))
    else:
        return _save(request, webhook)
    messages.success(request, _("It will be sent in a few seconds."))
    return redirect("webhook", webhook.pk)


def _save(request: PageRequest, webhook: Webhook) -> HttpResponse:
    form = ChangeForm(request.POST)
    if form.is_valid():
        with form.showing_refusal():
            webhooks.update_webhook(request.actor, webhook, **form.cleaned_data)
            messages.success(request, _("Saved."))
            return redirect("webhook", webhook.pk)
        webhook.refresh_from_db()
    return _show(request, webhook, form)
