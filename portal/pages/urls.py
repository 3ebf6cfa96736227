from django.urls import path
from django.views.generic import RedirectView

from portal.pages import brand, contract, dashboard, projects, submit, tenant, tokens, usage, workloads

urlpatterns = [
    path("", dashboard.home, name="home"),
    path("favicon.svg", brand.favicon, name="favicon"),
    path("favicon.ico", RedirectView.as_view(pattern_name="favicon"), name="favicon-ico"),
    path("logo.png", brand.logo, name="logo"),
    path("dashboard/commitment/", dashboard.commitment, name="dashboard-commitment"),
    path("dashboard/usage/", dashboard.month, name="dashboard-usage"),
    path("dashboard/workloads/", dashboard.recent, name="dashboard-workloads"),
    path("workloads/", workloads.index, name="workloads"),
    path("workloads/new/", submit.submit, name="submit"),
    path("workloads/check/", submit.check, name="submit-check"),
    path("workloads/<slug:workload_id>/", workloads.detail, name="workload"),
    path("workloads/<slug:workload_id>/output/", workloads.output, name="workload-output"),
    path("workloads/<slug:workload_id>/cancel/", workloads.cancel, name="workload-cancel"),
    path("workloads/<slug:workload_id>/resubmit/", workloads.resubmit, name="workload-resubmit"),
    path("projects/", projects.index, name="projects"),
    path("projects/<slug:project_slug>/", projects.detail, name="project"),
    path("projects/<slug:project_slug>/members/", projects.members, name="project-members"),
    path("usage/", usage.index, name="usage"),
    path("usage/export/", usage.export, name="usage-export"),
    path("contract/", contract.index, name="contract"),
    path("settings/", tenant.index, name="settings"),
    path("settings/members/", tenant.members, name="settings-members"),
    path("tokens/", tokens.index, name="tokens"),
    path("tokens/<int:token_id>/revoke/", tokens.revoke, name="token-revoke"),
]
