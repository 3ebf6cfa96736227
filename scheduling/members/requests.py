"""A workload, as a request to a member."""

import re
from collections.abc import Mapping
from typing import Any

from scheduling.models import Attempt, Workload
from scheduling.policy.weights import whole_gpus
from scheduling.sbatch import JobSpec
from scheduling.submission import Submission
from tenants.tiers import Tier

VIA = "MOORAGE_VIA"
FOR_A_COMMAND = ("command", "gpus", "nodes", "cpus", "memory", "container_image", "container_mounts")


def _script(spec: JobSpec) -> str:
    """Its own header stays commented out, since our workloads, clusters and QOS mean nothing there."""
    options = [
        *spec.options,
        *(f"--{o}={path}" for o, path in (("output", spec.stdout), ("error", spec.stderr)) if path),
    ]
    if spec.requeue is not None:
        options.append("--requeue" if spec.requeue else "--no-requeue")
    header = ["#SBATCH " + re.sub(r"""[\\"'#\s]""", r"\\\g<0>", option) for option in options]
    interpreter, _, rest = spec.script.partition("\n")
    return "\n".join([interpreter, *header, rest])


def came_through(workload: Workload) -> list[str]:
    """The identities of the federations that have passed it on."""
    return list(filter(None, workload.submission.get("environment", {}).get(VIA, "").split(",")))


def tier_there(attempt: Attempt, pool: Mapping[str, Any]) -> Tier:
    """Flexible work takes the contract's reserved GPUs first, since those are paid for anyway."""
    if attempt.workload.tier == Tier.RECLAIMABLE:
        return Tier.RECLAIMABLE
    gpus = whole_gpus(attempt.units)
    reserved = (attempt.gpus and gpus <= pool["reserved_free"]) or pool["burst"] < gpus <= pool["reserved"]
    return Tier.GUARANTEED if reserved else Tier.FLEXIBLE


def request_for(attempt: Attempt, tier: Tier, project: str, identity: str) -> dict[str, Any]:
    workload = attempt.workload
    submission = Submission(**workload.submission)
    spec = submission.spec()
    if submission.command:
        what = {name: getattr(submission, name) for name in FOR_A_COMMAND}
    else:
        what = {"script": _script(spec), "container_image": spec.container_image}
    environment = {"MOORAGE_FROM_WORKLOAD": workload.pk} | dict(spec.environment) | submission.environment
    request = what | {
        "project": project,
        "name": workload.name,
        "kind": workload.kind,
        "tier": tier.value,
        "time": str(workload.minutes),
        "directory": spec.directory,
        "environment": environment | {VIA: ",".join([*came_through(workload), identity])},
        "region": attempt.cluster.region,
        "gpu_model": attempt.gpu_model if attempt.gpus else "",
        "gpu_memory": submission.gpu_memory,
        "gpu_vendor": submission.gpu_vendor,
        "precision": submission.precision,
        "failover": submission.failover,
    }
    return {name: value for name, value in request.items() if value not in ("", None)}
