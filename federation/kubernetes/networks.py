"""What may reach a project's pods, and what they may reach. The pods' network has to enforce it."""

from collections.abc import Mapping
from itertools import pairwise

from federation.kubernetes import names
from federation.kubernetes.client import Object, Objects, manifest
from federation.kubernetes.runtime_manifests import PORT, REPLICA

# Lustre and NFS believe any uid that comes from a node's address, which a pod's packets leave with.
TRUSTING_PORTS = (988, 2049)
LAST_PORT = 65535


def _other_ports() -> Objects:
    edges = (0, *TRUSTING_PORTS, LAST_PORT + 1)
    return [
        {"protocol": protocol, "port": before + 1, "endPort": after - 1}
        for protocol in ("TCP", "UDP")
        for before, after in pairwise(edges)
    ]


def _with(label: str, operator: str) -> Object:
    return {"matchExpressions": [{"key": label, "operator": operator}]}


def network_policies(namespace: str, tenant: str, labels: Mapping[str, str]) -> Objects:
    own = {"namespaceSelector": {"matchLabels": {names.TENANT: tenant}}}
    operators = {"namespaceSelector": _with(names.TENANT, "DoesNotExist")}
    pods = {
        "podSelector": {},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": [own, operators]}],
        "egress": [{"to": [own]}, {"ports": _other_ports()}],
    }
    # Gateways come from outside Kubernetes, and a runner challenges whoever connects.
    runners = {
        "podSelector": _with(REPLICA, "Exists"),
        "policyTypes": ["Ingress"],
        "ingress": [{"ports": [{"protocol": "TCP", "port": PORT}]}],
    }
    return [
        manifest("NetworkPolicy", "moorage", namespace, labels, spec=pods),
        manifest("NetworkPolicy", "moorage-runners", namespace, labels, spec=runners),
    ]
