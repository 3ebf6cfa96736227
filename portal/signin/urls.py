from django.urls import path

from portal.signin import flow, pages, webhook

urlpatterns = [
    path("accounts/providers/<slug:slug>/", flow.start, name="provider-start"),
    path("accounts/providers/<slug:slug>/callback/", flow.callback, name="provider-callback"),
    path("accounts/providers/<slug:slug>/confirm/", flow.confirm, name="provider-confirm"),
    path("accounts/providers/<slug:slug>/webhook/", webhook.webhook, name="provider-webhook"),
    path("providers/", pages.index, name="providers"),
    path("providers/<int:provider_id>/", pages.detail, name="provider"),
    path("providers/<int:provider_id>/change/", pages.change, name="provider-change"),
    path(
        "providers/<int:provider_id>/rules/<int:rule_id>/remove/",
        pages.drop_rule,
        name="provider-rule-remove",
    ),
    *(
        path(
            f"identities/<int:identity_id>/{verb}/", pages.change_identity, {"verb": verb}, f"identity-{verb}"
        )
        for verb in ("block", "unblock", "unlink")
    ),
]
