"""Made-up readings, which follow the GPUs that Slurm has allocated, the cap and the faults."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass

from portal.sandbox.bmc.state import Hardware
from portal.sandbox.slurm_conf import Node


@dataclass(frozen=True)
class Card:
    title: str
    memory_mb: int
    watts: int


CARDS = {
    "h100": Card("NVIDIA H100 80GB HBM3", 81559, 700),
    "a100": Card("NVIDIA A100-SXM4-80GB", 81920, 400),
    "l40s": Card("NVIDIA L40S", 46068, 350),
    "a40": Card("NVIDIA A40", 46068, 300),
    "mi300x": Card("AMD Instinct MI300X", 196608, 750),
    "mi250": Card("AMD Instinct MI250", 65536, 280),
}
BOARD_WATTS, IDLE_GPU_WATTS, STANDBY_WATTS = 600, 60, 15
BUSY = 0.9  # of what a card may draw above idle
METRICS = {
    "GPU_UTIL": ("gauge", "GPU utilization (in %)."),
    "FB_USED": ("gauge", "Framebuffer memory used (in MiB)."),
    "FB_FREE": ("gauge", "Framebuffer memory free (in MiB)."),
    "POWER_USAGE": ("gauge", "Power draw (in W)."),
    "GPU_TEMP": ("gauge", "GPU temperature (in C)."),
    "ECC_SBE_VOL_TOTAL": ("counter", "Total number of single-bit volatile ECC errors."),
    "ECC_DBE_VOL_TOTAL": ("counter", "Total number of double-bit volatile ECC errors."),
    "XID_ERRORS": ("gauge", "Value of the last XID error encountered."),
}


def card_of(node: Node) -> Card:
    return CARDS[node.gpu_model or "h100"]


def idle_watts(node: Node) -> int:
    return BOARD_WATTS + node.gpus * IDLE_GPU_WATTS


def most_watts(node: Node) -> int:
    return BOARD_WATTS + node.gpus * card_of(node).watts


def uuid_of(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def present_gpus(node: Node, hardware: Hardware) -> list[int]:
    return [index for index in range(node.gpus) if not hardware.fault("missing-gpu", index)]


def inlet_celsius(node: Node, hardware: Hardware) -> int:
    return 42 if hardware.fault("hot") else 20 + sum(node.name.encode()) % 5


def gpu_values(node: Node, hardware: Hardware, allocated: Collection[int]) -> dict[int, dict[str, float]]:
    card, present = card_of(node), present_gpus(node, hardware)
    idle = {index for index in present if hardware.fault("idle") or hardware.fault("idle", index)}
    busy = set(present) & set(allocated) - idle
    extra = BUSY * (card.watts - IDLE_GPU_WATTS)
    if busy and hardware.cap_watts is not None:
        extra = min(extra, max(0, hardware.cap_watts - idle_watts(node)) // len(busy))
    values = {}
    for index in present:
        used = card.memory_mb * 3 // 4 if index in allocated else 0
        watts = IDLE_GPU_WATTS + (extra if index in busy else 0)
        celsius = inlet_celsius(node, hardware) + 8 + round(42 * watts / card.watts)
        values[index] = {
            "GPU_UTIL": 97 - index if index in busy else 0,
            "FB_USED": used,
            "FB_FREE": card.memory_mb - used,
            "POWER_USAGE": round(watts),
            "GPU_TEMP": 96 if hardware.fault("hot", index) else celsius,
            "ECC_SBE_VOL_TOTAL": 0,
            "ECC_DBE_VOL_TOTAL": 2 if hardware.fault("ecc", index) else 0,
            "XID_ERRORS": (hardware.fault("xid", index) or {"code": 0})["code"],
        }
    return values


def node_watts(node: Node, hardware: Hardware, allocated: Collection[int]) -> int:
    if not hardware.on:
        return STANDBY_WATTS
    return BOARD_WATTS + int(
        sum(gpu["POWER_USAGE"] for gpu in gpu_values(node, hardware, allocated).values())
    )


def dcgm_metrics(node: Node, hardware: Hardware, allocated: Collection[int]) -> str:
    values, lines = gpu_values(node, hardware, allocated), []
    for metric, (kind, meaning) in METRICS.items():
        name = f"DCGM_FI_DEV_{metric}"
        lines += [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
        for index, gpu in values.items():
            labels = (
                f'gpu="{index}",UUID="GPU-{uuid_of(f"{node.name}/{index}")}",device="nvidia{index}",'
                f'modelName="{card_of(node).title}",Hostname="{node.name}",emulated="true"'
            )
            lines.append(f"{name}{{{labels}}} {gpu[metric]}")
    return "\n".join([*lines, ""])
