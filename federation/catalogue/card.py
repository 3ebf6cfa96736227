from dataclasses import dataclass
from enum import StrEnum


class Vendor(StrEnum):
    NVIDIA = "nvidia"
    AMD = "amd"


class Precision(StrEnum):
    FP64 = "fp64"
    FP32 = "fp32"
    TF32 = "tf32"
    BF16 = "bf16"
    FP16 = "fp16"
    INT8 = "int8"
    FP8 = "fp8"
    FP4 = "fp4"


@dataclass(frozen=True, slots=True, kw_only=True)
class Card:
    """What a kind of GPU can do. The defaults stand for one that nothing is known about."""

    name: str  # such as "a100-80gb"
    family: str = ""  # such as "a100": asking for it gets any of its cards
    title: str = ""
    vendor: str = ""
    memory_gb: int = 0
    compute_capability: str = ""  # "9.0", or AMD's "gfx942"
    precisions: frozenset[str] = frozenset()  # those that it runs at a useful speed
    island: int = 1  # the most GPUs that NVLink or Infinity Fabric joins
    mig_profiles: tuple[str, ...] = ()
