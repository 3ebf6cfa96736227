from django import forms
from django.contrib import messages
from django.db.models.functions import Lower
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters

from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.pages.listing import Sort, listing
from scheduling.files.accounts import own_unix_account
from tenants.actions.ssh_keys import add_ssh_key, remove_ssh_key, visible_ssh_keys
from tenants.public_keys import PRIVATE


class SshKeyForm(Form):
    key = forms.CharField(
        label=_("Public key"),
        widget=forms.Textarea({"rows": 5, "spellcheck": "false", "autocomplete": "off"}),
        help_text=_("The text of the file whose name ends in .pub, or a public key that PuTTYgen saved."),
    )
    name = forms.CharField(
        label=_("Name"), required=False, help_text=_("Which computer has it. By default, the key's comment.")
    )


@sensitive_post_parameters("key")
@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    form = SshKeyForm.posted(request)
    if form.is_valid():
        with form.showing_refusal():
            add_ssh_key(request.actor, **form.cleaned_data)
            messages.success(request, gettext("The key is added, and works at once."))
            return redirect("ssh-keys")
    if PRIVATE.search(form.data.get("key", "")):
        form.data = {"name": form.data.get("name", "")}  # so that it isn't sent back
    keys = listing(
        request,
        visible_ssh_keys(request.actor),
        search=["name", "fingerprint"],
        sorts=[
            Sort("name", _("Key"), Lower("name")),
            Sort("added", _("Added"), "created_at", descending=True),
        ],
    )
    context = {"form": form, "page": keys, "account": own_unix_account(request.actor)}
    return render(request, "pages/files/ssh_keys.html", context, status=form.status)


@page("POST")
def remove(request: PageRequest, key_id: int) -> HttpResponse:
    remove_ssh_key(request.actor, get_object_or_404(visible_ssh_keys(request.actor), pk=key_id))
    messages.success(request, gettext("The key no longer works. Sessions that are open stay open."))
    return redirect("ssh-keys")
