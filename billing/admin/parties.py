from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from unfold.widgets import UnfoldAdminFileFieldWidget, UnfoldBooleanSwitchWidget

from billing.actions.parties import BUYER_FIELDS, SELLER_FIELDS, set_buyer, set_seller
from billing.models import Buyer, Seller
from billing.reading.parties import seller
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.errors import Conflict
from tenants.logos import MOST_BYTES

ONLY_ROW = "1"


class SellerForm(ActionForm):
    new_logo = forms.FileField(
        required=False,
        widget=UnfoldAdminFileFieldWidget,
        help_text="A PNG, JPEG, WebP or GIF image of up to 2 MB.",
    )
    remove_logo = forms.BooleanField(
        label="Remove the logo", required=False, widget=UnfoldBooleanSwitchWidget
    )


@admin.register(Seller)
class SellerAdmin(ActionAdmin):
    form = SellerForm
    fields = [*SELLER_FIELDS, "has_logo", "new_logo", "remove_logo"]
    readonly_fields = ["has_logo"]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return self.changeform_view(request, ONLY_ROW, "", {"show_save_and_continue": False})

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Seller | None:
        return seller() if object_id == ONLY_ROW else None

    @admin.display(description="logo")
    def has_logo(self, row: Seller) -> str:
        return "Any draft's PDF shows it." if row.logo else "None. Invoices show the name."

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        edits = form.edits
        logo = b"" if edits.pop("remove_logo", False) else None
        if upload := edits.pop("new_logo", None):
            logo = upload.read(MOST_BYTES + 1)
        set_seller(actor, logo=logo, **edits)


@admin.register(Buyer)
class BuyerAdmin(ActionAdmin):
    list_display = ["tenant", "name", "tax_id", "tax_percent", "payment_days"]
    list_select_related = autocomplete_fields = fixed_fields = ["tenant"]
    search_fields = ["tenant__slug", "tenant__name", "name", "tax_id"]
    fields = ["tenant", *BUYER_FIELDS]

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Buyer:
        theirs = Buyer.objects.filter(tenant=form.cleaned_data["tenant"])
        if theirs.exists():
            raise Conflict("That tenant already has billing details. Change those.", "tenant")
        set_buyer(actor, **form.cleaned_data)
        return theirs.get()

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        set_buyer(actor, form.instance.tenant, **form.edits)
