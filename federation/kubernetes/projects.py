"""Projects as namespaces: what each may use, and who may act in it."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from federation.kubernetes import names
from federation.kubernetes.client import Kubernetes, Object, manifest, path_of
from federation.kubernetes.errors import Rejected
from federation.kubernetes.networks import network_policies
from federation.kubernetes.setup import MEMBER, VIEWER, account_named, role_named

LIMITS = "moorage"
PERSON = "moorage/person"
WOKEN = "moorage/woken-for"
PODS_A_NODE = 110
COUNTS = {
    "count/configmaps": 200,
    "count/secrets": 200,
    "persistentvolumeclaims": 20,
    "services": 100,
    "services.loadbalancers": 0,
    "services.nodeports": 0,
}
# A quota on requests refuses a container that states none.
DEFAULT_REQUEST = {"cpu": "100m", "memory": "128Mi"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Space:
    """The nodes are the whole tenant's, so each project's quota is what its own loans pay for."""

    tenant: str
    project: str
    members: tuple[str, ...] = ()  # their ServiceAccounts
    viewers: tuple[str, ...] = ()
    nodes: int = 0
    cpus: int = 0
    memory_mb: int = 0
    gpus: Mapping[str, int] = field(default_factory=dict)  # by resource

    @property
    def name(self) -> str:
        return names.namespace(self.tenant, self.project)


def _quantity(amount: int, units: Sequence[str] = ("", "k", "M"), step: int = 1000) -> str:
    """As the API server writes it, so that what it holds can be compared with what is wanted."""
    if amount and not amount % step and units[1:]:
        return _quantity(amount // step, units[1:], step)
    return f"{amount}{units[0]}" if amount else "0"


def _hard(space: Space) -> dict[str, str]:
    counts = COUNTS | {"pods": PODS_A_NODE * space.nodes, "requests.cpu": space.cpus}
    counts |= {f"requests.{name}": space.gpus.get(name, 0) for name in names.GPU_RESOURCES.values()}
    memory = _quantity(space.memory_mb, ("Mi", "Gi", "Ti", "Pi"), 1024)
    return {name: _quantity(count) for name, count in counts.items()} | {"requests.memory": memory}


def _labels(space: Space) -> dict[str, str]:
    return names.OURS | {names.TENANT: space.tenant, names.PROJECT: space.project}


def _objects(space: Space) -> Iterator[Object]:
    """In this order, so that nobody gets in before the limits are there."""
    labels = _labels(space)
    namespace = manifest(
        "Namespace", space.name, "", labels | {"pod-security.kubernetes.io/enforce": "baseline"}
    )
    # With PodNodeSelector and PodTolerationRestriction enabled, the API server fills these in for each pod.
    namespace["metadata"]["annotations"] = {
        "scheduler.alpha.kubernetes.io/node-selector": f"{names.TENANT}={space.tenant}",
        "scheduler.alpha.kubernetes.io/defaultTolerations": json.dumps(
            names.placement(space.tenant)["tolerations"]
        ),
    }
    yield namespace
    yield from network_policies(space.name, space.tenant, labels)
    limits = [{"type": "Container", "defaultRequest": DEFAULT_REQUEST}]
    yield manifest("LimitRange", LIMITS, space.name, labels, spec={"limits": limits})
    yield manifest("ResourceQuota", LIMITS, space.name, labels, spec={"hard": _hard(space)})
    for role, people in ((MEMBER, space.members), (VIEWER, space.viewers)):
        subjects = [account_named(person) for person in people]
        yield manifest("RoleBinding", role, space.name, labels, roleRef=role_named(role), subjects=subjects)


def _covers(found: object, wanted: object) -> bool:
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(_covers(found.get(key), wanted[key]) for key in wanted)
    return (found or None) == (wanted or None)


def _key(kind: str, found: Object) -> tuple[str, str, str]:
    return kind, found["metadata"].get("namespace", ""), found["metadata"]["name"]


def _wake_controllers(kube: Kubernetes, quota: Object) -> bool:
    """Once refused a pod, a controller waits up to 17 minutes to try again. Any change ends the wait.

    Returns False while the quota is not yet in force.
    """
    about, hard = quota["metadata"], quota["spec"]["hard"]
    if hard["pods"] != "0" and quota.get("status", {}).get("hard") != hard:
        return False
    digest = hashlib.sha256(json.dumps(hard, sort_keys=True).encode()).hexdigest()[:12]
    if about.get("annotations", {}).get(WOKEN) != digest:
        mark = {"metadata": {"annotations": {WOKEN: f"{digest}-{about['resourceVersion']}"}}}
        for kind in ("ReplicaSet", "StatefulSet", "Job") if hard["pods"] != "0" else ():
            for found in kube.list(kind, about["namespace"]):
                if found["spec"].get("replicas", 1) and "completionTime" not in found.get("status", {}):
                    kube.patch(kind, found["metadata"]["name"], mark, about["namespace"])
        kube.patch(
            "ResourceQuota", LIMITS, {"metadata": {"annotations": {WOKEN: digest}}}, about["namespace"]
        )
    return True


def write_spaces(kube: Kubernetes, spaces: Sequence[Space]) -> tuple[bool, list[str]]:
    """Returns whether all of it is in force, and what stood in the way of single projects.

    A namespace that is no longer wanted keeps its data, and loses its people and its quota.
    """
    ours = f"{names.MANAGED_BY}=moorage,{names.PROJECT}"
    found = {_key("Namespace", each): each for each in kube.list("Namespace")}
    for kind in ("LimitRange", "NetworkPolicy", "ResourceQuota", "RoleBinding"):
        found |= {_key(kind, each): each for each in kube.list(kind, labels=ours)}
    labelled = [each["metadata"].get("labels", {}) for key, each in found.items() if key[0] == "Namespace"]
    known = [
        Space(tenant=it[names.TENANT], project=it[names.PROJECT]) for it in labelled if names.PROJECT in it
    ]
    settled, problems = True, []
    for space in {space.name: space for space in (*known, *spaces)}.values():
        there = found.get(("Namespace", "", space.name))
        if there and not _covers(there["metadata"].get("labels"), _labels(space)):
            problems.append(
                f"The namespace {space.name} is not Moorage's. Delete it to let Moorage make its own."
            )
            continue
        try:
            for wanted in _objects(space):
                key = _key(wanted["kind"], wanted)
                body = {name: part for name, part in wanted.items() if name not in ("apiVersion", "kind")}
                if not _covers(found.get(key), body):
                    found[key] = kube.apply(wanted)
            settled &= _wake_controllers(kube, found["ResourceQuota", space.name, LIMITS])
        except Rejected as error:  # such as while it is being deleted, which must not hold up the others
            problems.append(f"{space.name}: {error}")
    people = {person for space in spaces for person in (*space.members, *space.viewers)}
    for account in kube.list("ServiceAccount", names.HOME, labels=PERSON):
        if account["metadata"]["name"] not in people:
            kube.delete("ServiceAccount", account["metadata"]["name"], names.HOME)  # its tokens die with it
    return settled, problems


def issue_token(kube: Kubernetes, person: str, email: str, hours: int) -> tuple[str, datetime]:
    """And when it expires, which the API server may set sooner."""
    account = manifest("ServiceAccount", person, names.HOME, names.OURS | {PERSON: "true"})
    account["metadata"]["annotations"] = {"moorage/email": email}
    kube.apply(account)
    path = path_of("ServiceAccount", person, names.HOME, "token")
    made = kube.call("POST", path, {"spec": {"expirationSeconds": hours * 3600}})["status"]
    return made["token"], datetime.fromisoformat(made["expirationTimestamp"])
