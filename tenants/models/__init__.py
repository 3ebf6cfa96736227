from tenants.models.audit import AuditEntry
from tenants.models.contracts import Contract, Price, ReservedGpus
from tenants.models.institutions import Affiliation, Institution
from tenants.models.projects import Membership, Project, ProjectGrant, Role
from tenants.models.requests import ChangeRequest
from tenants.models.tenants import Brand, Tenant, TenantGrant
from tenants.models.tokens import Token
from tenants.models.usage import Meter, UsageRow
from tenants.models.users import User

__all__ = [
    "Affiliation",
    "AuditEntry",
    "Brand",
    "ChangeRequest",
    "Contract",
    "Institution",
    "Membership",
    "Meter",
    "Price",
    "Project",
    "ProjectGrant",
    "ReservedGpus",
    "Role",
    "Tenant",
    "TenantGrant",
    "Token",
    "UsageRow",
    "User",
]
