from django.urls import path
from drf_spectacular.views import SpectacularSwaggerSplitView
from rest_framework.routers import SimpleRouter

from billing.api.urls import urlpatterns as billing_routes
from billing.api.usage import UsageExport
from federation.api.folders import ProjectFolders
from federation.api.gpus import Catalogue, GpuModels
from federation.api.links import Links
from federation.api.logins import LoginCredentials
from federation.api.racks import Racks, Sites
from federation.api.volumes import Volumes
from inference.api.budgets import Budgets
from inference.api.calls import Calls
from inference.api.evaluations import Evaluations
from inference.api.keys import Keys
from inference.api.models import Models
from inference.api.services import Services
from portal.api.logins import Logins, LoginTokens
from portal.api.schema import SchemaView
from portal.api.site import SiteFile
from portal.approvals.api import Approvals
from portal.approvals.rules_api import ApprovalRules
from portal.notebooks.api import NotebookProfiles, Notebooks
from portal.safekeeping.api import Erasure, KnownPeople, PersonalExport
from scheduling.api.contracts import Contracts, Offboarding
from scheduling.api.deployments import Deployments
from scheduling.api.files import FileContent, Files, OwnUnixAccount, UploadPieces, Uploads
from scheduling.api.health import HealthRules, Incidents
from scheduling.api.job_templates import JobTemplates
from scheduling.api.loans import Kubeconfigs, Loans, Overlays
from scheduling.api.machines import MachineImport, Machines
from scheduling.api.membership import ClustersWithMembership
from scheduling.api.placement import Weights
from scheduling.api.power import ClearingSignal, Emergencies, EmergencySignal, SleepSettings
from scheduling.api.quotas import Quotas, Shares
from scheduling.api.readings import IdlePolicyView, IdleWorkloads
from scheduling.api.reservations import Availability, MaintenanceWindows, Reservations
from scheduling.api.workloads import Workloads
from scheduling.members.api import Offer, OfferedWork
from tenants.api.identities import Identities
from tenants.api.institutions import Institutions
from tenants.api.me import Me
from tenants.api.people import People
from tenants.api.projects import Projects
from tenants.api.providers import Providers
from tenants.api.records import AuditLog, ChangeRequests
from tenants.api.rosters import MemberImport
from tenants.api.ssh_keys import SshKeys
from tenants.api.tenants import Tenants
from tenants.api.tokens import Tokens
from tenants.api.unix_names import UnixNames
from tenants.api.webhooks import Deliveries, Webhooks

app_name = "api"

router = SimpleRouter()
router.register("approval-rules", ApprovalRules, "approval-rule")
router.register("approvals", Approvals, "approval")
router.register("audit", AuditLog, "audit")
router.register("budgets", Budgets, "budget")
router.register("calls", Calls, "call")
router.register("clusters", ClustersWithMembership, "cluster")
router.register("contracts", Contracts, "contract")
router.register("deliveries", Deliveries, "delivery")
router.register("deployments", Deployments, "deployment")
router.register("emergencies", Emergencies, "emergency")
router.register("folders", ProjectFolders, "folder")
router.register("gpu-models", GpuModels, "gpu-model")
router.register("health-rules", HealthRules, "health-rule")
router.register("incidents", Incidents, "incident")
router.register("identities", Identities, "identity")
router.register("idle-workloads", IdleWorkloads, "idle-workload")
router.register("institutions", Institutions, "institution")
router.register("keys", Keys, "key")
router.register("links", Links, "link")
router.register("loans", Loans, "loan")
router.register("login-credentials", LoginCredentials, "login-credential")
router.register("machines", Machines, "machine")
router.register("maintenance", MaintenanceWindows, "maintenance")
router.register("models", Models, "model")
router.register("notebook-profiles", NotebookProfiles, "notebook-profile")
router.register("notebooks", Notebooks, "notebook")
router.register("people", People, "person")
router.register("projects", Projects, "project")
router.register("providers", Providers, "provider")
router.register("quotas", Quotas, "quota")
router.register("racks", Racks, "rack")
router.register("requests", ChangeRequests, "request")
router.register("reservations", Reservations, "reservation")
router.register("services", Services, "service")
router.register("shares", Shares, "share")
router.register("sleep", SleepSettings, "sleep")
router.register("sites", Sites, "power-site")
router.register("ssh-keys", SshKeys, "ssh-key")
router.register("tenants", Tenants, "tenant")
router.register("tokens", Tokens, "token")
router.register("unix-names", UnixNames, "unix-name")
router.register("volumes", Volumes, "volume")
router.register("webhooks", Webhooks, "webhook")
router.register("workloads", Workloads, "workload")

urlpatterns = [
    path("", SpectacularSwaggerSplitView.as_view(url_name="api:schema"), name="docs"),
    path("availability/", Availability.as_view(), name="availability"),
    path("catalogue/", Catalogue.as_view(), name="catalogue"),
    path("evaluations/", Evaluations.as_view(), name="evaluations"),
    path("files/", Files.as_view(), name="files"),
    path("files/content/", FileContent.as_view(), name="file-content"),
    path("idle-policy/", IdlePolicyView.as_view(), name="idle-policy"),
    path("job-templates/", JobTemplates.as_view(), name="job-templates"),
    path("kubeconfigs/", Kubeconfigs.as_view(), name="kubeconfigs"),
    path("logins/", Logins.as_view(), name="logins"),
    path("logins/token/", LoginTokens.as_view(), name="login-token"),
    path("machine-imports/", MachineImport.as_view(), name="import-machines"),
    path("me/", Me.as_view(), name="me"),
    path("offer/", Offer.as_view(), name="offer"),
    path("offer/work/", OfferedWork.as_view(), name="offered-work"),
    path("overlays/", Overlays.as_view(), name="overlays"),
    path("placement/", Weights.as_view(), name="placement"),
    path("power-signal/", EmergencySignal.as_view(), name="power-signal"),
    path("power-signal/clear/", ClearingSignal.as_view(), name="power-signal-clear"),
    path("projects/<slug:slug>/import/", MemberImport.as_view(), name="project-import"),
    path("schema/", SchemaView.as_view(), name="schema"),
    path("site/", SiteFile.as_view(), name="site"),
    path("tenants/<slug:slug>/offboard/", Offboarding.as_view(), name="tenant-offboard"),
    path("tenants/<slug:slug>/personal-data/", KnownPeople.as_view(), name="personal-data"),
    path("tenants/<slug:slug>/personal-data/erase/", Erasure.as_view(), name="personal-data-erase"),
    path("tenants/<slug:slug>/personal-data/export/", PersonalExport.as_view(), name="personal-data-export"),
    path("unix-account/", OwnUnixAccount.as_view(), name="unix-account"),
    path("uploads/", Uploads.as_view(), name="uploads"),
    path("uploads/<slug:upload>/", UploadPieces.as_view(), name="upload"),
    path("usage/", UsageExport.as_view(), name="usage"),
    *billing_routes,
    *router.urls,
]
