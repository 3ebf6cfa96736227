from tenants.models.approvals import Approval, ApprovalRule, TermNotice
from tenants.models.audit import AuditEntry
from tenants.models.contracts import Contract, OtherPrice, Price, ReservedGpus, TermsVersion
from tenants.models.halts import Halt
from tenants.models.identities import ClaimedRole, ClaimRule, HeardNotice, Identity, Provider
from tenants.models.institutions import Affiliation, Institution
from tenants.models.invitations import Invitation
from tenants.models.letters import Letter
from tenants.models.projects import Membership, Project, ProjectGrant, Role
from tenants.models.requests import ChangeRequest
from tenants.models.ssh_keys import SshKey
from tenants.models.tenants import Brand, Tenant, TenantGrant
from tenants.models.tokens import Token
from tenants.models.usage import Meter, UsageRow
from tenants.models.users import User
from tenants.models.webhooks import Delivery, Webhook

__all__ = [
    "Affiliation",
    "Approval",
    "ApprovalRule",
    "AuditEntry",
    "Brand",
    "ChangeRequest",
    "ClaimRule",
    "ClaimedRole",
    "Contract",
    "Delivery",
    "Halt",
    "HeardNotice",
    "Identity",
    "Institution",
    "Invitation",
    "Letter",
    "Membership",
    "Meter",
    "OtherPrice",
    "Price",
    "Project",
    "ProjectGrant",
    "Provider",
    "ReservedGpus",
    "Role",
    "SshKey",
    "Tenant",
    "TenantGrant",
    "TermNotice",
    "TermsVersion",
    "Token",
    "UsageRow",
    "User",
    "Webhook",
]
