"""One replica of an endpoint, as a Secret, a Service and a Deployment of one pod.

Replicas don't share a Deployment. The gateway counts turns on each, keeps a conversation with one, and
drains one at a time, and none of that would survive a Service that spreads connections over several.
"""

from dataclasses import dataclass, field

from federation.kubernetes import names
from federation.kubernetes.client import Object, Objects, manifest

REPLICA, ENDPOINT = "moorage/replica", "moorage/endpoint"
CONTAINER = "runner"
PORT = 7400
GRACE_SECONDS = 120
WORK, SCRIPTS, WEIGHTS, LAST_WORDS = (
    "/moorage/work",
    "/moorage/runner",
    "/moorage/weights",
    "/dev/termination-log",
)
# What a namespace may have, for its replicas to use.
WEIGHTS_CLAIM, HUB_SECRET = "moorage-weights", "moorage-hub"
NOBODY = 65534
IS_READY = "import json; assert json.load(open('replica.json'))['phase'] == 'ready'"
# A node keeps some of its CPUs and memory for itself, and its GPUs' shares of the rest must still fit.
ASKED_SHARE = 0.8


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    name: str
    namespace: str
    tenant: str
    replica: str
    endpoint: int
    image: str
    script: str = field(repr=False)
    secret: str = field(repr=False)
    environment: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    cpus: int
    memory_mb: int
    gpus: int = 0
    vendor: str = ""
    nodes: tuple[str, ...] = ()  # the only ones that will do; empty allows all of the tenant's
    uid: int | None = None
    volumes: tuple[tuple[str, str], ...] = ()  # each name, with its path
    model: bool = False


def claim_name(volume: str) -> str:
    """Staff make the claim, and so choose what it shows: any pod beside it can mount it, as any uid."""
    return f"volume-{volume}"


def _variables(launch: Launch) -> list[Object]:
    """A tenant's values go by way of the Secret, also because Kubernetes expands $(NAME) in plain ones."""
    plain = {
        "HOME": WORK,
        "USER": "moorage",  # for programs that would look the uid up in the image
        "MOORAGE_WORKLOAD": launch.replica,
        "MOORAGE_RUNNER_PORT": str(PORT),
        "MOORAGE_CPUS": str(launch.cpus),
        "MOORAGE_LAST_WORDS": LAST_WORDS,
        "MOORAGE_WEIGHTS_DIR": WEIGHTS,
    }
    if not launch.gpus:  # or a CUDA image's own value would show it all of the node's
        plain["NVIDIA_VISIBLE_DEVICES"] = "void"
    keys = {name: f"variable-{number}" for number, (name, _) in enumerate(launch.environment)}
    keys = {name: key for name, key in keys.items() if name != "NVIDIA_VISIBLE_DEVICES"}
    keys["MOORAGE_SECRET"] = "secret"
    return [
        *({"name": name, "value": value} for name, value in plain.items() if name not in keys),
        *(
            {"name": name, "valueFrom": {"secretKeyRef": {"name": launch.name, "key": key}}}
            for name, key in keys.items()
        ),
    ]


def _resources(launch: Launch) -> Object:
    gpus = {names.GPU_RESOURCES.get(launch.vendor, names.GPU_RESOURCES["nvidia"]): str(launch.gpus)}
    asked = {
        "cpu": f"{int(launch.cpus * 1000 * ASKED_SHARE)}m",
        "memory": f"{max(1, int(launch.memory_mb * ASKED_SHARE))}Mi",
    }
    most = {"cpu": str(launch.cpus), "memory": f"{launch.memory_mb}Mi"}
    return {"requests": asked, "limits": most | (gpus if launch.gpus else {})}


def _mounts(launch: Launch, *, keeps_weights: bool) -> dict[str, Object]:
    """By path."""

    def claim(name: str) -> Object:
        return {"persistentVolumeClaim": {"claimName": name}}

    return {
        SCRIPTS: {"secret": {"secretName": launch.name, "items": [{"key": "script", "path": "run.py"}]}},
        WORK: {"emptyDir": {}},
        WEIGHTS: claim(WEIGHTS_CLAIM) if keeps_weights else {"emptyDir": {}},
        "/dev/shm": {"emptyDir": {"medium": "Memory"}},  # a group of GPUs needs more than the default 64 MB
        **{path: claim(claim_name(name)) for name, path in launch.volumes},
    }


def _pod(launch: Launch, *, keeps_weights: bool) -> Object:
    mounts, uid = _mounts(launch, keeps_weights=keeps_weights), launch.uid or NOBODY
    container = {
        "name": CONTAINER,
        "image": launch.image,
        "command": ["python3", f"{SCRIPTS}/run.py"],
        "workingDir": WORK,
        "env": _variables(launch),
        "envFrom": [{"secretRef": {"name": HUB_SECRET, "optional": True}}] * launch.model,
        "ports": [{"name": "runner", "containerPort": PORT}],
        "resources": _resources(launch),
        "volumeMounts": [{"name": f"mount-{n}", "mountPath": path} for n, path in enumerate(mounts)],
        "readinessProbe": {
            "exec": {"command": ["python3", "-ISc", IS_READY]},
            "periodSeconds": 5,
            "timeoutSeconds": 5,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        **names.placement(launch.tenant),
        "containers": [container],
        "volumes": [{"name": f"mount-{n}", **source} for n, source in enumerate(mounts.values())],
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service called vllm would set VLLM_PORT
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": uid,
            "runAsGroup": uid,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    if launch.nodes:
        terms = [
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [names.node(node)]}]}
            for node in launch.nodes
        ]
        spec["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        }
    return spec


def manifests(launch: Launch, *, keeps_weights: bool = False) -> Objects:
    """In the order in which to make them."""
    selector = {REPLICA: launch.replica}
    labels = names.OURS | selector | {ENDPOINT: str(launch.endpoint)}
    variables = {f"variable-{number}": value for number, (_, value) in enumerate(launch.environment)}
    service = {
        "type": "ClusterIP",  # a node port would be open on nodes that Slurm has, too
        "selector": selector,
        "ports": [{"name": "runner", "port": PORT, "targetPort": "runner"}],
        # The runner itself says when it is ready, and is asked how far it has got before that.
        "publishNotReadyAddresses": True,
    }
    deployment = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": selector},
        "template": {"metadata": {"labels": labels}, "spec": _pod(launch, keeps_weights=keeps_weights)},
    }
    where = (launch.name, launch.namespace, labels)
    return [
        manifest(
            "Secret", *where, stringData={"script": launch.script, "secret": launch.secret, **variables}
        ),
        manifest("Service", *where, spec=service),
        manifest("Deployment", *where, spec=deployment),
    ]
