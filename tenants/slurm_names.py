"""What Moorage calls its objects in Slurm. It owns every name with this prefix, and touches no other."""

from tenants.tiers import Tier

PREFIX = "mg_"
ALL_PARTITION = f"{PREFIX}all"
CPU_PARTITION = f"{PREFIX}cpu"


def owned(name: str) -> bool:
    return name.startswith(PREFIX)


def tenant_account(tenant: str) -> str:
    return f"{PREFIX}{tenant}"


def project_account(tenant: str, project: str) -> str:
    return f"{PREFIX}{tenant}_{project}"


def model_partition(gpu_model: str) -> str:
    return f"{PREFIX}{gpu_model}"


def model_of(partition: str) -> str:
    """Empty unless it is one model's partition."""
    of_one = owned(partition) and partition not in (ALL_PARTITION, CPU_PARTITION) and "," not in partition
    return partition.removeprefix(PREFIX) if of_one else ""


def reservation_name(window_id: str) -> str:
    return f"{PREFIX}{window_id}"


def qos_prefix(cluster: str) -> str:
    """Clusters that share a slurmdbd share their QOS, so each one's carry its name."""
    return f"{PREFIX}{cluster}_"


def qos_name(cluster: str, tenant: str, tier: Tier, gpu_model: str = "") -> str:
    match tier:
        case Tier.GUARANTEED:
            return f"{qos_prefix(cluster)}{tenant}_{tier}_{gpu_model}"
        case Tier.FLEXIBLE:
            return f"{qos_prefix(cluster)}{tenant}_{tier}"
        case Tier.RECLAIMABLE:
            return f"{qos_prefix(cluster)}{tier}"


def booked_qos(cluster: str, tenant: str) -> str:
    """For work in the tenant's reservations, which is guaranteed beside its commitments."""
    return f"{qos_prefix(cluster)}{tenant}_{Tier.GUARANTEED}"


def tier_of(qos: str) -> Tier | None:
    """The tier behind one of our QOS names."""
    if not owned(qos):
        return None
    parts = qos.split("_")
    word = parts[3] if len(parts) > 3 else parts[-1]
    return Tier(word) if word in tuple(Tier) else None
