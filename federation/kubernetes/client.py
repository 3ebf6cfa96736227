"""Kubernetes's API. Objects are its own JSON, and are named by their kind."""

import json
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import quote

import httpx

from federation.kubernetes.errors import Rejected, Stale, Unreachable
from federation.kubernetes.kubeconfig import Kubeconfig

Object = dict[str, Any]
Objects = list[Object]

RBAC, ADMISSION = "rbac.authorization.k8s.io/v1", "admissionregistration.k8s.io/v1"
MOST_BYTES = 256 << 20  # of one answer
KINDS = {
    "ClusterRole": (RBAC, "clusterroles"),
    "ClusterRoleBinding": (RBAC, "clusterrolebindings"),
    "ConfigMap": ("v1", "configmaps"),
    "Deployment": ("apps/v1", "deployments"),
    "EndpointSlice": ("discovery.k8s.io/v1", "endpointslices"),
    "Event": ("v1", "events"),
    "Job": ("batch/v1", "jobs"),
    "LimitRange": ("v1", "limitranges"),
    "Namespace": ("v1", "namespaces"),
    "NetworkPolicy": ("networking.k8s.io/v1", "networkpolicies"),
    "Node": ("v1", "nodes"),
    "Pod": ("v1", "pods"),
    "PodDisruptionBudget": ("policy/v1", "poddisruptionbudgets"),
    "ReplicaSet": ("apps/v1", "replicasets"),
    "ResourceQuota": ("v1", "resourcequotas"),
    "RoleBinding": (RBAC, "rolebindings"),
    "Secret": ("v1", "secrets"),
    "Service": ("v1", "services"),
    "ServiceAccount": ("v1", "serviceaccounts"),
    "StatefulSet": ("apps/v1", "statefulsets"),
    "ValidatingAdmissionPolicy": (ADMISSION, "validatingadmissionpolicies"),
    "ValidatingAdmissionPolicyBinding": (ADMISSION, "validatingadmissionpolicybindings"),
}
PAGE = 500


def path_of(kind: str, name: str = "", namespace: str = "", part: str = "") -> str:
    version, plural = KINDS[kind]
    steps = [*(("namespaces", namespace) if namespace else ()), plural, name, part]
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    return "/".join([root, *(quote(step, safe="") for step in steps if step)])


def manifest(
    kind: str, name: str, namespace: str = "", labels: Mapping[str, str] | None = None, **body: Any
) -> Object:
    metadata = {"name": name, "namespace": namespace, "labels": dict(labels or {})}
    return {
        "apiVersion": KINDS[kind][0],
        "kind": kind,
        "metadata": {key: value for key, value in metadata.items() if value},
        **body,
    }


class Kubernetes:
    """Close it, or use it in `with`. One that is `read_only` refuses every change itself."""

    def __init__(self, config: Kubeconfig, *, timeout: float = 15, read_only: bool = False) -> None:
        self.config = config
        self.read_only = read_only
        self._http = httpx.Client(
            base_url=config.server,
            verify=config.tls(),
            headers={"Authorization": f"Bearer {config.token}"} if config.token else {},
            timeout=timeout,
            trust_env=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def send(
        self, method: str, path: str, body: object = None, content: str = "application/json", **query: Any
    ) -> httpx.Response:
        """For what isn't JSON, such as a pod's log."""
        if self.read_only and method != "GET":
            raise Rejected("Moorage only observes this cluster, so it changes nothing in Kubernetes.", 403)
        try:
            with self._http.stream(
                method,
                path,
                params={key: value for key, value in query.items() if value},
                content=None if body is None else json.dumps(body),
                headers={"Content-Type": content},
            ) as arriving:
                data = bytearray()
                for piece in arriving.iter_bytes():
                    data += piece
                    if len(data) > MOST_BYTES:
                        raise Unreachable(f"{self.config.server} said over {MOST_BYTES >> 20} MiB.")
            answer = httpx.Response(arriving.status_code, content=bytes(data))
        except httpx.HTTPError as error:
            raise Unreachable(f"{self.config.server} gave no answer: {error}") from None
        if answer.is_success:
            return answer
        try:
            why = str(answer.json()["message"])
        except (ValueError, KeyError, TypeError, RecursionError):
            why = f"{answer.status_code} {answer.reason_phrase}"
        if not answer.is_client_error:
            raise Unreachable(f"{self.config.server} failed: {why}")
        raise (Stale if answer.status_code == 409 else Rejected)(why, answer.status_code)

    def call(
        self, method: str, path: str, body: object = None, content: str = "application/json", **query: Any
    ) -> Object:
        try:
            return dict(self.send(method, path, body, content, **query).json())
        except (ValueError, TypeError, RecursionError):
            raise Unreachable(f"{self.config.server} did not answer as Kubernetes does.") from None

    def _unless_missing(self, method: str, path: str, body: object = None) -> Object | None:
        try:
            return self.call(method, path, body)
        except Rejected as error:
            if error.status != 404:
                raise
        return None

    def get(self, kind: str, name: str, namespace: str = "") -> Object | None:
        return self._unless_missing("GET", path_of(kind, name, namespace))

    def list(self, kind: str, namespace: str = "", *, labels: str = "", fields: str = "") -> Objects:
        """Without a namespace, from all of them. The selectors are written as for kubectl."""
        items: Objects = []
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": PAGE}
        while True:
            page = self.call("GET", path_of(kind, "", namespace), None, "application/json", **query)
            items += page.get("items") or ()
            if not (more := page["metadata"].get("continue")):
                return items
            query["continue"] = more

    def create(self, wanted: Object, *, dry_run: bool = False) -> Object:
        path = path_of(wanted["kind"], "", wanted["metadata"].get("namespace", ""))
        return self.call("POST", path, wanted, dryRun="All" * dry_run)

    def apply(self, wanted: Object) -> Object:
        """Make it or bring it up to date, by server-side apply. Fields that it leaves out stay others'."""
        path = path_of(wanted["kind"], wanted["metadata"]["name"], wanted["metadata"].get("namespace", ""))
        return self.call(
            "PATCH", path, wanted, "application/apply-patch+yaml", fieldManager="moorage", force="true"
        )

    def patch(self, kind: str, name: str, changes: Object, namespace: str = "", *, part: str = "") -> Object:
        """A merge patch. With metadata.resourceVersion, it raises Stale if the object has changed since."""
        path = path_of(kind, name, namespace, part)
        return self.call("PATCH", path, changes, "application/merge-patch+json")

    def delete(self, kind: str, name: str, namespace: str = "", *, grace: int | None = None) -> bool:
        """False if it was not there. What it owns goes too."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        return self._unless_missing("DELETE", path_of(kind, name, namespace), options) is not None
