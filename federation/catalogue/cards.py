"""The data-centre cards. Memory is that of one device as Slurm counts them."""

from federation.catalogue.card import Card, Precision, Vendor

FP64 = frozenset({Precision.FP64})
VOLTA = frozenset({Precision.FP32, Precision.FP16})
TURING = VOLTA | {Precision.INT8}
AMPERE = TURING | {Precision.TF32, Precision.BF16}
ADA = AMPERE | {Precision.FP8}
HOPPER = ADA | FP64
BLACKWELL = ADA | {Precision.FP4}
# It gave up nearly all of its fp64 and int8 units for fp4.
BLACKWELL_ULTRA = BLACKWELL - {Precision.INT8}
CDNA = TURING | FP64 | {Precision.BF16}
CDNA3 = CDNA | {Precision.TF32, Precision.FP8}
CDNA4 = CDNA | {Precision.FP8, Precision.FP4}  # tf32 is only emulated


def _sevenths(eighth: int, quarter: int, half: int, whole: int) -> tuple[str, ...]:
    """MIG cuts these cards' cores into sevenths, and their memory into eighths."""
    sizes = ((1, eighth), (1, quarter), (2, quarter), (3, half), (4, half), (7, whole))
    return tuple(f"{cores}g.{memory}gb" for cores, memory in sizes)


def _quarters(whole: int) -> tuple[str, ...]:
    return tuple(f"{cores}g.{whole * cores // 4}gb" for cores in (1, 2, 4))


MIG_40 = _sevenths(5, 10, 20, 40)
MIG_80 = _sevenths(10, 20, 40, 80)
MIG_96 = _sevenths(12, 24, 48, 96)
MIG_141 = _sevenths(18, 35, 71, 141)

# Name, family, title, memory, compute capability, precisions, island, MIG profiles.
Row = tuple[str, str, str, int, str, frozenset[str], int, tuple[str, ...]]

# Where a name leaves a choice, the card with the least memory wins, and then the first listed.
NVIDIA: list[Row] = [
    ("v100-16gb", "v100", "V100 SXM 16 GB", 16, "7.0", VOLTA | FP64, 8, ()),
    ("v100-32gb", "v100", "V100 SXM 32 GB", 32, "7.0", VOLTA | FP64, 8, ()),
    ("v100-pcie-16gb", "v100", "V100 PCIe 16 GB", 16, "7.0", VOLTA | FP64, 1, ()),
    ("v100-pcie-32gb", "v100", "V100 PCIe 32 GB", 32, "7.0", VOLTA | FP64, 1, ()),
    ("v100s", "v100s", "V100S PCIe", 32, "7.0", VOLTA | FP64, 1, ()),
    ("t4", "t4", "T4", 16, "7.5", TURING, 1, ()),
    ("a2", "a2", "A2", 16, "8.6", AMPERE, 1, ()),
    ("a10", "a10", "A10", 24, "8.6", AMPERE, 1, ()),
    ("a10g", "a10g", "A10G", 24, "8.6", AMPERE, 1, ()),
    ("a16", "a16", "A16 (one of its four GPUs)", 16, "8.6", AMPERE, 1, ()),
    ("a30", "a30", "A30", 24, "8.0", AMPERE | FP64, 2, _quarters(24)),
    ("a40", "a40", "A40", 48, "8.6", AMPERE, 2, ()),
    ("rtx-a6000", "a6000", "RTX A6000", 48, "8.6", AMPERE, 2, ()),
    ("a100-40gb", "a100", "A100 SXM 40 GB", 40, "8.0", AMPERE | FP64, 8, MIG_40),
    ("a100-80gb", "a100", "A100 SXM 80 GB", 80, "8.0", AMPERE | FP64, 8, MIG_80),
    ("a100-pcie-40gb", "a100", "A100 PCIe 40 GB", 40, "8.0", AMPERE | FP64, 2, MIG_40),
    ("a100-pcie-80gb", "a100", "A100 PCIe 80 GB", 80, "8.0", AMPERE | FP64, 2, MIG_80),
    ("l4", "l4", "L4", 24, "8.9", ADA, 1, ()),
    ("l40", "l40", "L40", 48, "8.9", ADA, 1, ()),
    ("l40s", "l40s", "L40S", 48, "8.9", ADA, 1, ()),
    ("rtx-6000-ada", "rtx-6000-ada", "RTX 6000 Ada", 48, "8.9", ADA, 1, ()),
    ("h20", "h20", "H20", 96, "9.0", ADA, 8, MIG_96),
    ("h100-sxm", "h100", "H100 SXM", 80, "9.0", HOPPER, 8, MIG_80),
    ("h100-pcie", "h100", "H100 PCIe", 80, "9.0", HOPPER, 2, MIG_80),
    ("h100-nvl", "h100", "H100 NVL", 94, "9.0", HOPPER, 2, _sevenths(12, 24, 47, 94)),
    ("h200-sxm", "h200", "H200 SXM", 141, "9.0", HOPPER, 8, MIG_141),
    ("h200-nvl", "h200", "H200 NVL", 141, "9.0", HOPPER, 4, MIG_141),
    ("gh200-96gb", "gh200", "GH200 96 GB", 96, "9.0", HOPPER, 4, MIG_96),
    ("gh200-144gb", "gh200", "GH200 144 GB", 144, "9.0", HOPPER, 2, _sevenths(18, 36, 72, 144)),
    ("b200", "b200", "B200", 180, "10.0", BLACKWELL | FP64, 8, _sevenths(23, 45, 90, 180)),
    ("gb200", "gb200", "GB200", 186, "10.0", BLACKWELL | FP64, 72, _sevenths(23, 47, 93, 186)),
    ("b300", "b300", "B300", 269, "10.3", BLACKWELL_ULTRA, 8, _sevenths(34, 67, 135, 269)),
    ("gb300", "gb300", "GB300", 278, "10.3", BLACKWELL_ULTRA, 72, _sevenths(35, 70, 139, 278)),
    ("rtx-pro-6000", "rtx-pro-6000", "RTX PRO 6000 Blackwell", 96, "12.0", BLACKWELL, 1, _quarters(96)),
]
AMD: list[Row] = [
    ("mi100", "mi100", "Instinct MI100", 32, "gfx908", CDNA, 4, ()),
    ("mi210", "mi210", "Instinct MI210", 64, "gfx90a", CDNA, 4, ()),
    ("mi250", "mi250", "Instinct MI250 (one of its two dies)", 64, "gfx90a", CDNA, 8, ()),
    ("mi250x", "mi250x", "Instinct MI250X (one of its two dies)", 64, "gfx90a", CDNA, 8, ()),
    ("mi300a", "mi300a", "Instinct MI300A", 128, "gfx942", CDNA3, 4, ()),
    ("mi300x", "mi300x", "Instinct MI300X", 192, "gfx942", CDNA3, 8, ()),
    ("mi325x", "mi325x", "Instinct MI325X", 256, "gfx942", CDNA3, 8, ()),
    ("mi350x", "mi350x", "Instinct MI350X", 288, "gfx950", CDNA4, 8, ()),
    ("mi355x", "mi355x", "Instinct MI355X", 288, "gfx950", CDNA4, 8, ()),
]

CARDS = {
    name: Card(
        name=name,
        family=family,
        title=f"{vendor.upper()} {title}",
        vendor=vendor.value,
        memory_gb=memory,
        compute_capability=capability,
        precisions=frozenset(map(str, precisions)),
        island=island,
        mig_profiles=profiles,
    )
    for vendor, rows in ((Vendor.NVIDIA, NVIDIA), (Vendor.AMD, AMD))
    for name, family, title, memory, capability, precisions, island, profiles in rows
}
