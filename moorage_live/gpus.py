"""Which of the destination's NVIDIA GPUs takes the place of each of the source's."""

from __future__ import annotations

import os

from moorage_live.errors import LiveError
from moorage_live.privileged import output

VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "SLURM_JOB_GPUS")
FIRST_TO_MAP = 580


def has_gpus() -> bool:
    return any(os.environ.get(name, "") not in ("", "NoDevFiles") for name in VISIBLE)


def own_gpus() -> list[str]:
    """The UUIDs of all that the job can see, with its own first."""
    listed = output("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader") if has_gpus() else None
    seen = (listed or "").split()
    by_name = {name: uuid for index, uuid in enumerate(seen) for name in (str(index), uuid)}
    own = [by_name[name] for name in os.environ.get(VISIBLE[0], "").split(",") if name in by_name]
    return list(dict.fromkeys(own + seen))


def device_map(theirs: list[str], ours: list[str], driver: str) -> str:
    """As cuda-checkpoint takes it."""
    if theirs == ours:
        return ""
    if len(theirs) != len(ours):
        raise LiveError(f"The job sees {len(theirs)} GPUs at the source, but {len(ours)} at the destination.")
    if int(driver.partition(".")[0]) < FIRST_TO_MAP:
        raise LiveError(f"Other GPUs need NVIDIA's driver {FIRST_TO_MAP}. Use handoff or checkpoint.")
    return ",".join(f"{old}={new}" for old, new in zip(theirs, ours))
