"""Making, reading and removing the objects of replicas."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass

from federation.kubernetes import names
from federation.kubernetes.client import Kubernetes, Object, path_of
from federation.kubernetes.runtime_manifests import CONTAINER, REPLICA, WEIGHTS_CLAIM, Launch, manifests

SELECTOR = ",".join([REPLICA, *map("=".join, names.OURS.items())])
REVISION = "deployment.kubernetes.io/revision"
MOST_LOG_BYTES = 10 << 20  # where a kubelet begins a new file, by default
NO_IMAGE = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")

Key = tuple[str, str]  # a namespace, and a replica's id


@dataclass(frozen=True, slots=True, kw_only=True)
class Ending:
    message: str
    exit_code: int | None = None
    out_of_memory: bool = False
    restarted: bool = False  # so its output is the previous container's


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    name: str
    node: str = ""
    running: bool = False
    leaving: bool = False  # it has been evicted or deleted
    finished: bool = False  # nothing of it runs, or will
    waits_for: str = ""
    ending: Ending | None = None  # of its container, which Kubernetes would start again


@dataclass(frozen=True, slots=True, kw_only=True)
class Sighting:
    """What there is of one replica."""

    names: frozenset[str] = frozenset()  # of its Deployment and its Service
    whole: bool = False  # both are there, as Moorage made them
    address: str = ""  # its Service's
    refusal: str = ""  # why its pod can't be made, such as a quota
    pods: tuple[Pod, ...] = ()


def _condition(found: Object, kind: str, status: str) -> Object:
    conditions = found.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), {})


def _ending(status: Object, container: Object) -> Ending | None:
    now, before = (container.get(state, {}) for state in ("state", "lastState"))
    waiting = now.get("waiting", {})
    if ended := now.get("terminated") or before.get("terminated"):
        return Ending(
            message=ended.get("message", ""),
            exit_code=ended.get("exitCode"),
            out_of_memory=ended.get("reason") == "OOMKilled",
            restarted="running" in now,
        )
    if waiting.get("reason") in NO_IMAGE:
        return Ending(message=f"Its image can't be pulled. {waiting.get('message', '')}")
    return Ending(message=status.get("message", "")) if status.get("phase") == "Failed" else None


def read_pod(pod: Object) -> Pod:
    status = pod.get("status", {})
    container: Object = next((c for c in status.get("containerStatuses") or () if c["name"] == CONTAINER), {})
    state = container.get("state", {})
    # The scheduler quotes other nodes' taints, which name other tenants.
    unscheduled = re.sub(r" \{.*?\}", "", _condition(pod, "PodScheduled", "False").get("message", ""))
    return Pod(
        name=pod["metadata"]["name"],
        node=pod["spec"].get("nodeName", ""),
        running="running" in state,
        leaving="deletionTimestamp" in pod["metadata"],
        finished=status.get("phase") in ("Succeeded", "Failed"),
        waits_for=unscheduled.partition(" preemption:")[0] or state.get("waiting", {}).get("message", ""),
        ending=_ending(status, container),
    )


def _sighting(found: dict[str, list[Object]]) -> Sighting:
    deployment, service = (next(iter(found[kind]), {}) for kind in ("Deployment", "Service"))
    address = service.get("spec", {}).get("clusterIP", "").replace("None", "")
    revision = deployment.get("metadata", {}).get("annotations", {}).get(REVISION, "1")
    return Sighting(
        names=frozenset(each["metadata"]["name"] for each in (*found["Deployment"], *found["Service"])),
        whole=bool(deployment and address) and (deployment["spec"]["replicas"], revision) == (1, "1"),
        address=address,
        refusal=_condition(deployment, "ReplicaFailure", "True").get("message", ""),
        pods=tuple(map(read_pod, found["Pod"])),
    )


def survey(api: Kubernetes) -> dict[Key, Sighting]:
    """In three calls, however many replicas there are."""
    found: dict[Key, dict[str, list[Object]]] = defaultdict(lambda: defaultdict(list))
    for kind in ("Deployment", "Service", "Pod"):
        for each in api.list(kind, labels=SELECTOR):
            about = each["metadata"]
            # `kubectl expose` copies labels, and what a member makes so is theirs.
            ours = kind == "Pod" or about["name"].endswith(f"-{about['labels'][REPLICA]}")
            if ours and about["namespace"].startswith(names.NAMESPACE_PREFIX):
                found[about["namespace"], about["labels"][REPLICA]][kind].append(each)
    return {key: _sighting(objects) for key, objects in found.items()}


def _has_weights_claim(api: Kubernetes, namespace: str) -> bool:
    path = f"{path_of('Namespace', namespace)}/persistentvolumeclaims"
    return bool(api.call("GET", path, fieldSelector=f"metadata.name={WEIGHTS_CLAIM}")["items"])


def deploy(api: Kubernetes, launch: Launch) -> None:
    """It can be called again after a failure."""
    for wanted in manifests(launch, keeps_weights=launch.model and _has_weights_claim(api, launch.namespace)):
        api.apply(wanted)


def retry(api: Kubernetes, namespace: str, name: str) -> None:
    """Refused by a quota, a ReplicaSet waits up to 16 minutes before it asks again, unless it changes."""
    changes = {"metadata": {"annotations": {"moorage/retried-at": f"{time.time():.3f}"}}}
    api.patch("Deployment", name, changes, namespace)


def remove(api: Kubernetes, namespace: str, name: str) -> None:
    """Its pod gets its grace time. The Secret goes first, since it is the others that `survey` finds."""
    for kind in ("Secret", "Deployment", "Service"):
        api.delete(kind, name, namespace)


def log_of(api: Kubernetes, namespace: str, pod: str, *, lines: int = 0, previous: bool = False) -> bytes:
    query = {"container": CONTAINER, "tailLines": lines, "previous": previous, "limitBytes": MOST_LOG_BYTES}
    return api.send("GET", path_of("Pod", pod, namespace, "log"), None, "application/json", **query).content
