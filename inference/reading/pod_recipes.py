"""The pod that a replica is on Kubernetes."""

import re

from django.conf import settings

from federation.kubernetes import names
from federation.kubernetes.runtime_manifests import Launch
from inference.models import Endpoint, Replica
from inference.reading.fitting import volume_of
from inference.reading.recipes import (
    CPUS_A_GPU,
    LEAST_MEMORY_MB,
    ServiceJob,
    host_needs,
    model_plan,
    service_plan,
)
from inference.runner.bundle import script
from inference.sizing.anatomy import Anatomy
from scheduling.models import Workload
from scheduling.placement.snapshot import Pool
from scheduling.reading.fleet import Fleet
from scheduling.secrets import workload_secret
from scheduling.submission import Submission


def service_size(service: Endpoint) -> tuple[int, int]:
    """The CPUs and MiB that it asks for, or 0. Raises Refused, as for a job, if they are malformed."""
    job = ServiceJob(**service.job)
    needs = {"gpus": job.gpus or None, "cpus": job.cpus or None, "memory": job.memory}
    shape = Submission(command="true", environment=job.environment, **needs).spec().shape  # type: ignore[arg-type]
    return job.cpus, shape.memory_per_node_mb or 0


def _service_needs(service: Endpoint, pool: Pool, gpus: int) -> tuple[int, int]:
    """What it doesn't say is its GPUs' share of a node."""
    cpus, memory = service_size(service)
    nodes = [node for node in pool.nodes if node.gpus >= gpus > 0]
    cpu_share = min((node.cpus * gpus // node.gpus for node in nodes), default=1)
    memory_share = min((node.memory_mb * gpus // node.gpus for node in nodes), default=LEAST_MEMORY_MB)
    return cpus or max(1, min(cpu_share, CPUS_A_GPU * gpus)), memory or max(1, memory_share)


def pod_request(endpoint: Endpoint, fleet: Fleet, pool: Pool, gpus: int) -> Submission:
    """Kept with its workload, so that a later change of settings doesn't alter it."""
    if endpoint.kind == Endpoint.Kind.SERVICE:
        job, plan = ServiceJob(**endpoint.job), service_plan(endpoint)
        volumes, environment = job.volumes, job.environment | {"OPENAI_BASE_URL": settings.GATEWAY_URL}
        cpus, memory = _service_needs(endpoint, pool, gpus)
    else:
        plan, volume = model_plan(endpoint, gpus), volume_of(endpoint, fleet)
        volumes, environment = [volume.name] if volume else [], {}
        cpus, memory = host_needs(Anatomy(**endpoint.anatomy), gpus, [pool])
    return Submission(
        script=script(plan._replace(image="", mounts=())),  # the runner is already in the container
        name=endpoint.name,
        gpus=gpus,
        cpus=cpus,
        memory=f"{memory}M",
        volumes=volumes,
        container_image=endpoint.image,
        environment=environment,
    )


def namespace_of(workload: Workload) -> str:
    return names.namespace(workload.project.tenant.slug, workload.project.slug)


def name_of(workload: Workload) -> str:
    """Of its objects. A Service's has to begin with a letter, and a pod's is 17 letters longer."""
    readable = re.sub(r"[^a-z0-9]+", "-", re.sub(r"\A[^a-z]+", "", workload.name.lower()))[:35].strip("-")
    return f"{readable or 'replica'}-{workload.pk}"


def launch_of(replica: Replica, fleet: Fleet) -> Launch:
    workload = replica.workload
    assert workload.user is not None
    asked, cluster = Submission(**workload.submission), str(workload.cluster)
    pools = [pool for pool in fleet.pools if pool.place.cluster == cluster and not pool.place.reservation]
    own = [pool for pool in pools if pool.place.gpu_model == workload.gpu_model]
    return Launch(
        name=name_of(workload),
        namespace=namespace_of(workload),
        tenant=workload.project.tenant.slug,
        replica=workload.pk,
        endpoint=replica.endpoint_id,
        image=asked.container_image,
        script=asked.script,
        secret=workload_secret(workload.pk),
        environment=tuple(asked.environment.items()),
        cpus=asked.cpus or 1,
        memory_mb=int(asked.memory.removesuffix("M")),
        gpus=workload.gpus,
        vendor=own[0].card.vendor if own else "",
        nodes=tuple(node.name for pool in own for node in pool.nodes) if len(pools) > 1 else (),
        uid=workload.user.unix_uid,
        volumes=tuple(
            (name, fleet.volumes[name].row.path) for name in asked.volumes if name in fleet.volumes
        ),
        model=workload.kind == Workload.Kind.REPLICA,
    )
