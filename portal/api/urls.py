from django.urls import path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.routers import SimpleRouter

from federation.api.gpus import Catalogue, GpuModels
from federation.api.links import Links
from federation.api.volumes import Volumes
from inference.api.budgets import Budgets
from inference.api.calls import Calls
from inference.api.evaluations import Evaluations
from inference.api.keys import Keys
from inference.api.models import Models
from inference.api.services import Services
from portal.api.site import SiteFile
from scheduling.api.contracts import Contracts, Offboarding
from scheduling.api.membership import ClustersWithMembership
from scheduling.api.placement import Weights
from scheduling.api.quotas import Quotas, Shares
from scheduling.api.reservations import Availability, MaintenanceWindows, Reservations
from scheduling.api.workloads import Workloads
from tenants.api.institutions import Institutions
from tenants.api.projects import Projects
from tenants.api.records import AuditLog, ChangeRequests
from tenants.api.tenants import Tenants
from tenants.api.tokens import Tokens
from tenants.api.usage import UsageExport

app_name = "api"

router = SimpleRouter()
router.register("audit", AuditLog, "audit")
router.register("budgets", Budgets, "budget")
router.register("calls", Calls, "call")
router.register("clusters", ClustersWithMembership, "cluster")
router.register("contracts", Contracts, "contract")
router.register("gpu-models", GpuModels, "gpu-model")
router.register("institutions", Institutions, "institution")
router.register("keys", Keys, "key")
router.register("links", Links, "link")
router.register("maintenance", MaintenanceWindows, "maintenance")
router.register("models", Models, "model")
router.register("projects", Projects, "project")
router.register("quotas", Quotas, "quota")
router.register("requests", ChangeRequests, "request")
router.register("reservations", Reservations, "reservation")
router.register("services", Services, "service")
router.register("shares", Shares, "share")
router.register("tenants", Tenants, "tenant")
router.register("tokens", Tokens, "token")
router.register("volumes", Volumes, "volume")
router.register("workloads", Workloads, "workload")

urlpatterns = [
    path("", SpectacularSwaggerSplitView.as_view(url_name="api:schema"), name="docs"),
    path("availability/", Availability.as_view(), name="availability"),
    path("catalogue/", Catalogue.as_view(), name="catalogue"),
    path("evaluations/", Evaluations.as_view(), name="evaluations"),
    path("placement/", Weights.as_view(), name="placement"),
    path("schema/", SpectacularAPIView.as_view(), name="schema"),
    path("site/", SiteFile.as_view(), name="site"),
    path("tenants/<slug:slug>/offboard/", Offboarding.as_view(), name="tenant-offboard"),
    path("usage/", UsageExport.as_view(), name="usage"),
    *router.urls,
]
