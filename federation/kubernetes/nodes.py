"""Opening a node to a tenant, and closing one that no loan holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from federation.kubernetes import guard, names
from federation.kubernetes.client import Kubernetes, Object

RUNNING_PODS = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


@dataclass(frozen=True, slots=True, kw_only=True)
class KubeNode:
    name: str
    version: str
    ready: bool
    cordoned: bool
    tenant: str
    loan: str
    job: str  # the placeholder that the node's guard vouches for
    gpus: Mapping[str, int]  # by resource
    taints: tuple[Object, ...] = field(repr=False)

    @property
    def closed(self) -> bool:
        return self.cordoned and not self.tenant

    def open_to(self, tenant: str, loan: str) -> bool:
        marked = (self.tenant, self.loan) == (tenant, loan) and names.taint(tenant) in self.taints
        return marked and not self.cordoned


def _read(found: Object) -> KubeNode:
    about, spec, status = found["metadata"], found.get("spec", {}), found.get("status", {})
    labels, room = about.get("labels", {}), status.get("allocatable", {})
    return KubeNode(
        name=about["name"],
        version=about["resourceVersion"],
        ready=any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ())),
        cordoned=spec.get("unschedulable", False),
        tenant=labels.get(names.TENANT, ""),
        loan=labels.get(names.LOAN, ""),
        job=about.get("annotations", {}).get(guard.STAMP, ""),
        gpus={resource: int(room.get(resource, 0)) for resource in names.GPU_RESOURCES.values()},
        taints=tuple(spec.get("taints", ())),
    )


def read_nodes(kube: Kubernetes) -> dict[str, KubeNode]:
    return {node.name: node for node in map(_read, kube.list("Node"))}


def open_node(kube: Kubernetes, node: KubeNode, tenant: str, loan: str) -> None:
    """Raises Stale if the node has changed since it was read, as it has if its guard closed it meanwhile."""
    taints = [taint for taint in node.taints if taint["key"] != names.TENANT]
    changes = {
        "metadata": {"resourceVersion": node.version, "labels": {names.TENANT: tenant, names.LOAN: loan}},
        "spec": {"unschedulable": False, "taints": [*taints, names.taint(tenant)]},
    }
    kube.patch("Node", node.name, changes)


def close_node(kube: Kubernetes, node: KubeNode) -> None:
    """The stamp stays. It is the guard's, and may be for a placeholder that we have yet to hear of."""
    labels = {names.TENANT: None, names.LOAN: None}
    kube.patch("Node", node.name, {"metadata": {"labels": labels}, "spec": {"unschedulable": True}})


def evict_strays(kube: Kubernetes, tenants: Mapping[str, str]) -> list[str]:
    """Projects' pods on nodes that aren't their tenant's. Given each node's tenant, or "" if it has none.

    The guard does this before Slurm gets a node back. This is for a node that died, and ran no Epilog.
    """
    owners = {
        space["metadata"]["name"]: space["metadata"]["labels"][names.TENANT]
        for space in kube.list("Namespace", labels=names.TENANT)
    }
    evicted = []
    for pod in kube.list("Pod", fields=RUNNING_PODS):
        about, node = pod["metadata"], pod["spec"]["nodeName"]
        owner = owners.get(about["namespace"])
        if owner and tenants.get(node, owner) != owner and "deletionTimestamp" not in about:
            grace = guard.grace_of(pod, guard.GRACE_SECONDS)
            kube.delete("Pod", about["name"], about["namespace"], grace=grace)
            evicted.append(f"{about['namespace']}/{about['name']}")
    return evicted
