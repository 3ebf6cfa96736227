from allauth.account.decorators import secure_admin_login
from django.contrib import admin
from django.urls import include, path

from billing.admin.reports import reports_page
from federation.api.logins import keys_for_login_node
from portal.admin.federation.page import federation_page
from portal.admin.finding import finding_page
from portal.admin.onboarding import onboarding_page
from portal.admin.racks import import_page, racks_page
from portal.health import healthz

admin.site.login = secure_admin_login(admin.site.login)  # type: ignore[method-assign]

urlpatterns = [
    path("healthz", healthz, name="healthz"),
    path("api/v1/", include("portal.api.urls")),
    path("admin/fleet/", federation_page, name="federation"),
    path("admin/find/", finding_page, name="find"),
    path("admin/onboard/", onboarding_page, name="onboard"),
    path("admin/racks/", racks_page, name="racks"),
    path("admin/import-machines/", import_page, name="import-machines"),
    path("admin/reports/", reports_page, name="reports"),
    path("admin/", admin.site.urls),
    path("accounts/", include("portal.accounts.urls")),
    path("ssh/authorized-keys", keys_for_login_node, name="authorized-keys"),
    path("", include("portal.signin.urls")),
    path("", include("portal.notebooks.backchannel")),
    path("", include("portal.pages.urls")),
]

handler400 = "portal.error_pages.bad_request"
handler404 = "portal.error_pages.not_found"
handler500 = "portal.error_pages.server_error"
