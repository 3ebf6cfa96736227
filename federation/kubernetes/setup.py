"""What an overlay needs once: roles, the rule that keeps pods on their own nodes, and the guard's account."""

import base64
import time
from collections.abc import Mapping, Sequence

from federation.kubernetes import names
from federation.kubernetes.client import Kubernetes, Object, manifest
from federation.kubernetes.errors import Rejected, Unreachable
from federation.kubernetes.guard import LONGEST_GRACE_SECONDS

MEMBER, VIEWER, GUARD = "moorage-member", "moorage-viewer", "moorage-guard"
POLICY = "moorage-lent-nodes"
SERVICES_POLICY, DELETIONS_POLICY = "moorage-services", "moorage-deletions"
PROBE = "probe"
NO_TENANT = "no_tenant"  # which no slug can be
OLDEST = (1, 30)  # the first with ValidatingAdmissionPolicy
PATIENCE_SECONDS = 10

READ = ("get", "list", "watch")
WRITE = (*READ, "create", "update", "patch", "delete", "deletecollection")
# No DaemonSets, which tolerate a cordon, and no Endpoints, which can point at other tenants' pods.
OWN = {
    "": ("pods", "services", "configmaps", "persistentvolumeclaims"),
    "apps": ("deployments", "deployments/scale", "replicasets", "statefulsets", "statefulsets/scale"),
    "batch": ("jobs", "cronjobs"),
    "autoscaling": ("horizontalpodautoscalers",),
}
SHOWN = {
    "": ("pods/log", "events", "resourcequotas", "limitranges", "endpoints", "replicationcontrollers"),
    "apps": ("daemonsets",),
    "discovery.k8s.io": ("endpointslices",),
    "events.k8s.io": ("events",),
}

TOLERATES_LITTLE = f"""!has(object.spec.tolerations) || object.spec.tolerations.all(t,
  has(t.key) && t.key != '' && t.key != 'node.kubernetes.io/unschedulable'
  && (t.key != '{names.TENANT}' || has(t.value) && t.value == variables.tenant))"""
SELECTS_OWN = f"""has(object.spec.nodeSelector) && '{names.TENANT}' in object.spec.nodeSelector
  && object.spec.nodeSelector['{names.TENANT}'] == variables.tenant"""
HOW_TO_SELECT = f"""'Pods run only on the nodes that are lent to you. Add to the spec: '
  + 'nodeSelector: {{{names.TENANT}: "' + variables.tenant + '"}} and '
  + 'tolerations: [{{key: {names.TENANT}, value: "' + variables.tenant + '"}}]'"""
# Pod Security's baseline allows nfs, cephfs and the like, which a node mounts with its own rights.
VOLUMES = (
    *("configMap", "downwardAPI", "emptyDir", "ephemeral"),
    *("image", "persistentVolumeClaim", "projected", "secret"),
)
MOUNTS_ITS_OWN = f"""request.operation != 'CREATE' || !has(object.spec.volumes)
  || object.spec.volumes.all(v, {" || ".join(f"has(dyn(v).{kind})" for kind in VOLUMES)})"""
SHORT_GRACE = f"it.?terminationGracePeriodSeconds.orValue(0) <= {LONGEST_GRACE_SECONDS}"
ENDS_SOON = f"""request.operation != 'CREATE' || [object.spec].all(it, {SHORT_GRACE})
  && [object.spec.containers, object.spec.?initContainers.orValue([])].all(some, some.all(c,
    [c.?livenessProbe, c.?startupProbe].all(it, {SHORT_GRACE})))"""
TOO_LONG = f"A grace period can be {LONGEST_GRACE_SECONDS} seconds at most, since the node is only lent."
POD_RULES = [
    {
        "expression": "request.operation != 'CREATE' || !has(object.spec.nodeName)",
        "message": "A pod can't name its node. Remove nodeName.",
    },
    {"expression": SELECTS_OWN, "messageExpression": HOW_TO_SELECT},
    {
        "expression": TOLERATES_LITTLE,
        "message": "A pod can't tolerate every taint, a cordon, or another tenant's nodes.",
    },
    {
        "expression": "!has(object.spec.priorityClassName) "
        "|| !object.spec.priorityClassName.startsWith('system-')",
        "message": "The system's priority classes are the operator's.",
    },
    {
        "expression": MOUNTS_ITS_OWN,
        "message": f"A pod can't mount storage directly. Its volumes can be: {', '.join(VOLUMES)}.",
    },
    {"expression": ENDS_SOON, "message": TOO_LONG},
]
DELETION_RULES = [
    {
        "expression": f"request.?options.?gracePeriodSeconds.orValue(0) <= {LONGEST_GRACE_SECONDS}",
        "message": TOO_LONG,
    }
]
SERVICE_RULES = [
    {
        "expression": "!has(object.spec.externalIPs)",
        "message": "A Service can't claim addresses. Remove externalIPs.",
    }
]


def _rules(verbs: Sequence[str], *tables: Mapping[str, Sequence[str]]) -> list[Object]:
    return [
        {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)}
        for table in tables
        for group, resources in table.items()
    ]


def role_named(name: str) -> Object:
    return {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}


def account_named(name: str) -> Object:
    return {"kind": "ServiceAccount", "name": name, "namespace": names.HOME}


def _policy(
    name: str, resource: str, rules: list[Object], operations: Sequence[str] = ("CREATE", "UPDATE")
) -> list[Object]:
    matched = {"apiGroups": [""], "apiVersions": ["v1"], "operations": list(operations)}
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [matched | {"resources": [resource]}],
            "namespaceSelector": {"matchExpressions": [{"key": names.TENANT, "operator": "Exists"}]},
        },
        "variables": [{"name": "tenant", "expression": f"namespaceObject.metadata.labels['{names.TENANT}']"}],
        "validations": rules,
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        manifest("ValidatingAdmissionPolicy", name, "", names.OURS, spec=spec),
        manifest("ValidatingAdmissionPolicyBinding", name, "", names.OURS, spec=binding),
    ]


def _home() -> Object:
    return manifest("Namespace", names.HOME, "", names.OURS | {names.TENANT: NO_TENANT})


def groundwork(cluster: str) -> list[Object]:
    entering = {"": ("pods/exec", "pods/attach", "pods/portforward")}
    members = [
        *_rules(WRITE, OWN, {"": ("secrets",)}),
        *_rules(READ, SHOWN),
        *_rules(("get", "create"), entering),
    ]
    home = _home()
    home["metadata"]["labels"][names.CLUSTER] = cluster
    return [
        home,
        manifest("ServiceAccount", PROBE, names.HOME, names.OURS),
        manifest("ClusterRole", MEMBER, "", names.OURS, rules=members),
        manifest("ClusterRole", VIEWER, "", names.OURS, rules=_rules(READ, OWN, SHOWN)),
        *_policy(SERVICES_POLICY, "services", SERVICE_RULES),
        *_policy(DELETIONS_POLICY, "pods", DELETION_RULES, ["DELETE"]),
        *_policy(POLICY, "pods", POD_RULES),  # last, since it is the one that `prepare` waits for
    ]


def read_version(kube: Kubernetes) -> str:
    about = kube.call("GET", "/version")
    if (int(about["major"]), int(about["minor"].rstrip("+"))) < OLDEST:
        raise Rejected(f"An overlay needs Kubernetes 1.30 or later, and this is {about['gitVersion']}.", 400)
    return str(about["gitVersion"])


def _confines_pods(kube: Kubernetes) -> bool:
    spec = {"serviceAccountName": PROBE, "containers": [{"name": PROBE, "image": PROBE}]}
    try:
        kube.create(manifest("Pod", PROBE, names.HOME, spec=spec | {"nodeName": PROBE}), dry_run=True)
    except Rejected as error:
        return POLICY in str(error)
    return False


def prepare(kube: Kubernetes, cluster: str) -> None:
    """Returns once the API server has been seen to refuse a pod that breaks the rule."""
    home = kube.get("Namespace", names.HOME) or {"metadata": {}}
    if (other := home["metadata"].get("labels", {}).get(names.CLUSTER, cluster)) != cluster:
        raise Rejected(f"This Kubernetes is the overlay of {other}. Give {cluster} one of its own.", 409)
    for wanted in groundwork(cluster):
        kube.apply(wanted)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not _confines_pods(kube):
        if time.monotonic() > deadline:
            raise Rejected(
                f"The API server doesn't enforce {POLICY}. Enable its ValidatingAdmissionPolicy plugin.", 400
            )
        time.sleep(0.3)


def guard_settings(kube: Kubernetes, server: str = "") -> dict[str, str]:
    """The values of a node's guard.json, the same each time. Its token can't make pods or read secrets."""
    rules = [
        *_rules(("get", "patch"), {"": ("nodes",)}),
        *_rules(("list", "delete"), {"": ("pods",)}),
        *_rules(("create",), {"": ("pods/eviction",)}),
    ]
    binding = {"roleRef": role_named(GUARD), "subjects": [account_named(GUARD)]}
    secret = manifest("Secret", GUARD, names.HOME, names.OURS, type="kubernetes.io/service-account-token")
    secret["metadata"]["annotations"] = {"kubernetes.io/service-account.name": GUARD}
    if kube.get("Namespace", names.HOME) is None:
        kube.apply(_home())
    kube.apply(manifest("ServiceAccount", GUARD, names.HOME, names.OURS))
    kube.apply(manifest("ClusterRole", GUARD, "", names.OURS, rules=rules))
    kube.apply(manifest("ClusterRoleBinding", GUARD, "", names.OURS, **binding))
    deadline = time.monotonic() + 3 * PATIENCE_SECONDS
    while not (token := kube.apply(secret).get("data", {}).get("token")):
        if time.monotonic() > deadline:
            raise Unreachable("No token was made for the guard. Check that kube-controller-manager runs.")
        time.sleep(0.3)
    return {
        "server": server or kube.config.server,
        "authority": kube.config.authority,
        "token": base64.b64decode(token).decode(),
    }
