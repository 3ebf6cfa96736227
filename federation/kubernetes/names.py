"""What Moorage calls its objects in Kubernetes, and what a pod must say to run on a tenant's nodes."""

import hashlib
from typing import Any

from federation.kubernetes.guard import LOAN as LOAN
from federation.kubernetes.guard import NAMESPACE_PREFIX
from federation.kubernetes.guard import TENANT as TENANT

PROJECT = "moorage/project"
CLUSTER = "moorage/cluster"
MANAGED_BY = "app.kubernetes.io/managed-by"
OURS = {MANAGED_BY: "moorage"}
# People's accounts live apart from projects, where a pod could mount a colleague's and keep its token.
HOME = "moorage-system"
GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
LONGEST = 63


def namespace(tenant: str, project: str) -> str:
    """No two projects share one, although both slugs may have hyphens."""
    plain = f"{NAMESPACE_PREFIX}{tenant}-{project}"
    if "-" not in tenant and len(plain) <= LONGEST:
        return plain
    digest = hashlib.sha256(f"{tenant}/{project}".encode()).hexdigest()[:10]
    # No slug begins with a hyphen, so no plain name has this form.
    return f"{NAMESPACE_PREFIX}-{tenant}-{project}"[: LONGEST - 11] + f"-{digest}"


def node(slurm_name: str) -> str:
    return slurm_name.lower()


def person(tenant_id: int, user_id: int) -> str:
    """A member's ServiceAccount in HOME. Like a token of Moorage's own, it acts in one tenant."""
    return f"tenant-{tenant_id}-user-{user_id}"


def taint(tenant: str) -> dict[str, str]:
    return {"key": TENANT, "value": tenant, "effect": "NoSchedule"}


def placement(tenant: str) -> dict[str, Any]:
    """The part of a pod's spec without which a project's namespace refuses it."""
    return {"nodeSelector": {TENANT: tenant}, "tolerations": [{"operator": "Equal", **taint(tenant)}]}
