from django.utils.translation import gettext_lazy as _

COMPUTE, INFERENCE, ACCOUNT, TENANT = _("Compute"), _("Inference"), _("Account"), _("Administration")
# Each with its group, and the permission that it needs.
SECTIONS = (
    ("", "home", _("Dashboard"), ""),
    ("", "projects", _("Projects"), ""),
    ("", "requests", _("Requests"), ""),
    ("", "usage", _("Usage"), ""),
    (COMPUTE, "notebooks", _("Notebooks"), ""),
    (COMPUTE, "workloads", _("Workloads"), ""),
    (COMPUTE, "files", _("Files"), ""),
    (COMPUTE, "reservations", _("Reservations"), ""),
    (COMPUTE, "kubernetes", _("Kubernetes"), ""),
    (COMPUTE, "quotas", _("Quotas"), ""),
    (INFERENCE, "models", _("Models"), ""),
    (INFERENCE, "playground", _("Playground"), ""),
    (INFERENCE, "services", _("Services"), ""),
    (INFERENCE, "keys", _("Keys"), ""),
    (INFERENCE, "budgets", _("Budgets"), ""),
    (ACCOUNT, "ssh-keys", _("SSH keys"), ""),
    (ACCOUNT, "tokens", _("API tokens"), ""),
    (TENANT, "members", _("People"), "manage_tenant"),
    (TENANT, "billing", _("Billing"), "view_billing"),
    (TENANT, "contract", _("Contract"), "view_billing"),
    (TENANT, "service-levels", _("Service levels"), "view_billing"),
    (TENANT, "providers", _("Sign-in providers"), "manage_tenant"),
    (TENANT, "webhooks", _("Webhooks"), "manage_tenant"),
    (TENANT, "settings", _("Settings"), "manage_tenant"),
)
