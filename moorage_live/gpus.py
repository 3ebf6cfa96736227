"""The job's GPUs, and which of the destination's takes the place of each of the source's."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from moorage_live.errors import LiveError
from moorage_live.keeper.criu import output

VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "SLURM_JOB_GPUS")
AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
FIRST_TO_SAVE, FIRST_TO_MAP = 555, 580


def has_gpus() -> bool:
    return any(os.environ.get(name, "") not in ("", "NoDevFiles") for name in VISIBLE)


def _query(fields: str) -> list[list[str]]:
    listed = (
        output("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits") if has_gpus() else ""
    )
    return [line.rsplit(", ", fields.count(",")) for line in (listed or "").splitlines()]


def chip_and_driver() -> tuple[str, str]:
    for chip, driver in _query("name,driver_version"):
        return chip, driver
    for path in AMD_NODES.glob("*/properties") if has_gpus() else ():
        with suppress(OSError):
            if target := re.search(r"gfx_target_version ([1-9]\d*)", path.read_text()):
                return f"AMD gfx {target[1]}", "amdgpu"
    return "", ""


def why_not(driver: str, parts: list[str]) -> str:
    """The parts are those that the keeper found."""
    plugin = "amdgpu_plugin.so" if driver == "amdgpu" else "cuda_plugin.so"
    if plugin not in parts:
        return f"The node's CRIU lacks {plugin}, which carries the GPU's state."
    if driver == "amdgpu":
        return ""
    if int(driver.partition(".")[0]) < FIRST_TO_SAVE or "cuda-checkpoint" not in parts:
        return f"The node needs cuda-checkpoint, and NVIDIA's driver {FIRST_TO_SAVE} or later."
    if "MIG" in (output("nvidia-smi", "-L") or ""):
        return "The GPU is split by MIG, whose state cuda-checkpoint can't carry."
    return ""


def _own(seen: list[str]) -> list[str]:
    by_name = {name: uuid for index, uuid in enumerate(seen) for name in (str(index), uuid)}
    return [by_name[name] for name in os.environ.get(VISIBLE[0], "").split(",") if name in by_name]


def own_gpus() -> list[str]:
    """The UUIDs of all that the job can see, with its own first."""
    seen = [uuid for (uuid,) in _query("uuid")]
    return list(dict.fromkeys(_own(seen) + seen))


def bytes_on_gpus() -> int:
    """NVIDIA's only."""
    used = {row[0]: row[1] for row in _query("uuid,memory.used")}
    return sum(int(used[uuid]) << 20 for uuid in _own(list(used)) if used[uuid].isdecimal())


def device_map(theirs: list[str], ours: list[str], driver: str) -> str:
    """As cuda-checkpoint takes it."""
    if theirs == ours:
        return ""
    if len(theirs) != len(ours):
        raise LiveError(f"The job sees {len(theirs)} GPUs at the source, but {len(ours)} at the destination.")
    if int(driver.partition(".")[0]) < FIRST_TO_MAP:
        raise LiveError(f"Other GPUs need NVIDIA's driver {FIRST_TO_MAP}. Use handoff or checkpoint.")
    return ",".join(f"{old}={new}" for old, new in zip(theirs, ours))
