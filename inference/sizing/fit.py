"""Weights, KV cache and overhead, against each kind of GPU. A GB is 10^9 bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from federation.catalogue import Card
from inference.engines import GPU_MEMORY_SHARE
from inference.sizing.anatomy import Anatomy

GB = 10**9
KV_BYTES = 2
# On each GPU: the driver's context, and activations and graphs, which grow with the weights.
FIXED_OVERHEAD = GB
OVERHEAD_SHARE = 0.03


@dataclass(frozen=True, slots=True)
class Hardware:
    """One cluster's GPUs of one model."""

    cluster: str
    gpu_model: str
    card: Card
    per_node: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Option:
    cluster: str
    gpu_model: str
    gpus: int
    memory_gb: int  # of each
    needed_gb: float  # on each


@dataclass(frozen=True, slots=True)
class Fit:
    arithmetic: tuple[str, ...]
    options: tuple[Option, ...]  # the fewest GPUs first, and then the least memory


def gigabytes(size: float) -> str:
    return f"{size / GB:,.1f} GB" if size >= GB else f"{size / GB:.2f} GB"


def kv_cache(anatomy: Anatomy, tokens: int) -> int:
    return anatomy.layers * anatomy.kv_heads * anatomy.kv_width * KV_BYTES * tokens


def on_each(anatomy: Anatomy, tokens: int, gpus: int) -> float:
    """A KV head can't be split, so in a group larger than their number each GPU keeps a copy of one."""
    cache = kv_cache(anatomy, tokens) / min(gpus, anatomy.kv_heads)
    return anatomy.weight_bytes / gpus * (1 + OVERHEAD_SHARE) + cache + FIXED_OVERHEAD


def _is_slice(card: Card) -> bool:
    return card.family.endswith("mig")


def _groups(anatomy: Anatomy, hardware: Hardware) -> Iterator[int]:
    """MIG slices can't reach each other's memory."""
    for gpus in range(1, (1 if _is_slice(hardware.card) else hardware.per_node) + 1):
        if anatomy.heads % gpus == 0 and 0 in (anatomy.kv_heads % gpus, gpus % anatomy.kv_heads):
            yield gpus


def _sums(anatomy: Anatomy, context: int, concurrency: int) -> list[str]:
    a, weights = anatomy, gigabytes(anatomy.weight_bytes)
    if a.file_bytes:
        basis = f"from {gigabytes(a.file_bytes)} of files"
    else:
        bits = 8 * a.weight_bytes / a.parameters
        basis = f"for {a.parameters / 1e9:,.2f} billion parameters of {bits:.3g} bits"
    token = f"{a.layers} layers x {a.kv_heads} KV heads x {a.kv_width} values x {KV_BYTES} bytes"
    cache = gigabytes(kv_cache(a, context * concurrency))
    return [
        f"Weights: {weights}, {basis}.",
        f"KV cache: {token} x {context:,} tokens x {concurrency:,} requests = {cache}.",
        f"Overhead: {gigabytes(FIXED_OVERHEAD)} on each GPU, and {OVERHEAD_SHARE:.0%} of the weights.",
    ]


def _try(anatomy: Anatomy, tokens: int, hardware: Hardware) -> tuple[Option | None, str]:
    name, memory = hardware.gpu_model, hardware.card.memory_gb
    if not memory:
        return None, f"{name}: its memory is unknown until staff describe it."
    usable = memory * GB * GPU_MEMORY_SHARE
    room = f"{GPU_MEMORY_SHARE:.0%} of {memory} GB is {gigabytes(usable)}"
    for gpus in _groups(anatomy, hardware):
        needed = on_each(anatomy, tokens, gpus)
        sums = f"{gigabytes(needed)} on {'each' if gpus > 1 else 'it'}, and {room}"
        if needed <= usable:
            place = {"cluster": hardware.cluster, "gpu_model": name}
            option = Option(**place, gpus=gpus, memory_gb=memory, needed_gb=round(needed / GB, 2))
            return option, f"{gpus} x {name} fits: {sums}."
    limit = "MIG slices can't be grouped" if _is_slice(hardware.card) else "No larger group is possible"
    return None, f"{gpus} x {name} is too small: {sums}. {limit}."


def fit(anatomy: Anatomy, context: int, concurrency: int, fleet: Sequence[Hardware]) -> Fit:
    """For each kind of GPU, the smallest group in one node that holds the model."""
    by_size = sorted(fleet, key=lambda hardware: hardware.card.memory_gb)
    tried = [_try(anatomy, context * concurrency, hardware) for hardware in by_size]
    options = sorted((option for option, _ in tried if option), key=lambda option: option.gpus)
    lines = dict.fromkeys(line for _, line in tried)
    return Fit((*_sums(anatomy, context, concurrency), *lines), tuple(options))
