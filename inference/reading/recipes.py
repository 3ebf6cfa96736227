"""The workload that a replica of an endpoint is."""

import hashlib
import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from django.conf import settings

from federation.models import Volume
from inference import engines
from inference.models import Endpoint
from inference.reading.fitting import volume_of
from inference.runner.bundle import script
from inference.runner.plan import Plan
from inference.sizing.anatomy import Anatomy
from scheduling.keeping import Keeping
from scheduling.models import Workload
from scheduling.placement.snapshot import Pool
from scheduling.reading.fleet import Fleet
from scheduling.submission import Submission
from tenants.tiers import Tier

WARNING_SECONDS = 120  # before its time limit, a replica is told to drain
CPUS_A_GPU = 8
LEAST_MEMORY_MB, SPARE_MEMORY_MB = 2048, 8192
STARTED_WITH = (
    *("name", "project_id", "source", "revision", "file", "engine", "task", "image", "arguments"),
    *("context", "job", "cluster_id", "gpu_model"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceJob:
    """`Endpoint.job`, which leaves out what is empty."""

    command: str = ""
    gpus: int = 0
    cpus: int = 0
    memory: str = ""
    volumes: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    health_path: str = ""
    only_models: list[str] = field(default_factory=list)


def recipe_of(endpoint: Endpoint) -> str:
    """A replica that was started with another is out of date."""
    values = [getattr(endpoint, name) for name in STARTED_WITH]
    values += [endpoint.concurrency, endpoint.private and endpoint.user_id]
    values += [endpoint.state_folder] * endpoint.stateful
    values += [endpoint.runtime] * endpoint.on_kubernetes
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def weights_name(endpoint: Endpoint) -> str:
    return engines.weights_name(
        engine=endpoint.engine, source=endpoint.source, revision=endpoint.revision, file=endpoint.file
    )


def warning_seconds(minutes: int) -> int:
    return min(WARNING_SECONDS, minutes * 60 // 4)


def _submission(
    endpoint: Endpoint, plan: Plan, tier: str, minutes: int, avoid: Sequence[str], **needs: object
) -> Submission:
    shebang, _, body = script(plan).partition("\n")
    header = f"#SBATCH --no-requeue\n#SBATCH --signal=B:USR1@{warning_seconds(minutes)}"
    if avoid:
        header += f"\n#SBATCH --exclude={','.join(avoid)}"
    return Submission(
        script=f"{shebang}\n{header}\n{body}",
        name=endpoint.name,
        tier=tier,
        cluster=endpoint.cluster.name if endpoint.cluster else "",
        nodes=1,
        **needs,  # type: ignore[arg-type]
    )


def service_plan(endpoint: Endpoint, *, gated: bool = False) -> Plan:
    job = ServiceJob(**endpoint.job)
    paths = Volume.objects.filter(name__in=job.volumes).values_list("path", flat=True)
    return engines.service_plan(
        command=job.command,
        health_path=job.health_path,
        image=endpoint.image,
        mounts=[f"{path}:{path}" for path in paths],
        start_seconds=endpoint.start_seconds,
        state_folder=endpoint.state_folder if endpoint.stateful else "",
        gated=gated,
    )


def model_plan(endpoint: Endpoint, gpus: int) -> Plan:
    assert endpoint.context is not None
    started_with = ("name", "engine", "task", "source", "revision", "file", "image", "arguments", "context")
    return engines.model_plan(
        **{name: getattr(endpoint, name) for name in (*started_with, "concurrency", "start_seconds")},
        gpus=gpus,
        size=Anatomy(**endpoint.anatomy).file_bytes,
    )


def service_request(
    endpoint: Endpoint, tier: str, minutes: int = 60, *, avoid: Sequence[str] = (), gated: bool = False
) -> tuple[Submission, Keeping]:
    job, plan = ServiceJob(**endpoint.job), service_plan(endpoint, gated=gated)
    needs = {"gpus": job.gpus or None, "cpus": job.cpus or None, "memory": job.memory, "volumes": job.volumes}
    environment = job.environment | {"OPENAI_BASE_URL": settings.GATEWAY_URL}
    submission = _submission(
        endpoint, plan, tier, minutes, avoid, gpu_model=endpoint.gpu_model, environment=environment, **needs
    )
    return submission, Keeping(kind=Workload.Kind.SERVICE.value, container=bool(endpoint.image))


def host_needs(anatomy: Anatomy, gpus: int, pools: Sequence[Pool]) -> tuple[int, int]:
    """CPUs and MiB. Engines map their weights, so less than those take is slower but enough.

    More than the GPUs' share of a node would count, and be billed, as more GPUs.
    """
    nodes = [node for pool in pools for node in pool.nodes if node.gpus >= gpus]
    cpus = min(node.cpus * gpus // node.gpus for node in nodes)
    memory = min(node.memory_mb * gpus // node.gpus for node in nodes)
    wanted = math.ceil(anatomy.weight_bytes * 1.25 / 2**20) + SPARE_MEMORY_MB * gpus
    return max(1, min(cpus, CPUS_A_GPU * gpus)), max(min(memory, wanted), LEAST_MEMORY_MB)


def model_request(
    endpoint: Endpoint,
    fleet: Fleet,
    tier: str,
    gpus: int,
    pools: Sequence[Pool],
    warm: Collection[str],
    avoid: Sequence[str] = (),
) -> tuple[Submission, Keeping]:
    plan, volume = model_plan(endpoint, gpus), volume_of(endpoint, fleet)
    cpus, memory = host_needs(Anatomy(**endpoint.anatomy), gpus, pools)
    # Staff's folder needs no grant: `places` keeps its replicas where the volume is mounted.
    volumes = [volume.name] if volume and endpoint.private else []
    minutes = fleet.times[Tier(tier)].default_minutes
    submission = _submission(
        endpoint, plan, tier, minutes, avoid, gpus=gpus, cpus=cpus, memory=f"{memory}M", volumes=volumes
    )
    kept = Keeping(
        kind=Workload.Kind.REPLICA.value,
        places=tuple(pool.place.name for pool in pools),
        warm=tuple(sorted(warm)),
        container=bool(endpoint.image),
    )
    return submission, kept
