"""What a node can do, and whether a program could go from one to another."""

from __future__ import annotations

import os
import re
import resource
from pathlib import Path
from typing import Any

from moorage_live import gpus
from moorage_live.errors import LiveError
from moorage_live.keeper.wire import VERSION
from moorage_live.page_server import STRETCH

INSTRUCTIONS = re.compile(
    r"sse|ssse|pni|avx|amx|fma|f16c|bmi|v?aes|sha_|v?pclmul|gfni|popcnt|abm|adx|movbe|movdir|rdrand|rdseed"
    r"|rdtscp|rdpid|xsave|rtm$|cx16|fsgsbase|serialize|waitpkg|clwb|clflushopt"
)
CPU_INFO = Path("/proc/cpuinfo")


def abilities(keepers: dict[str, Any]) -> dict[str, Any]:
    """Adds what anyone can read to what the keeper found."""
    line = re.search(r"^(flags|Features)\s*:(.*)", CPU_INFO.read_text(), re.MULTILINE)
    flags = [f for f in line[2].split() if line[1] != "flags" or INSTRUCTIONS.match(f)] if line else []
    (chip, driver), node = gpus.chip_and_driver(), os.uname()
    return {
        "why_not": keepers["why_not"] or (chip and gpus.why_not(driver, keepers["gpu_parts"])),
        **{name: keepers.get(name, "") for name in ("criu", "key")},
        "machine": node.machine,
        "kernel": node.release,
        "cpu_flags": sorted(flags),
        "gpu": chip,
        "gpu_driver": driver,
    }


def introduction(own: dict[str, Any]) -> dict[str, Any]:
    return {**own, "version": VERSION, "uid": os.getuid()}


def check_fit(theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    if theirs.get("version") != ours["version"]:
        raise LiveError("The program was started under another release of Moorage, and can't move live.")
    if theirs["key"] != ours["key"]:
        raise LiveError("The two nodes have different keys.")
    if theirs["uid"] != ours["uid"]:
        raise LiveError("The user has different ids on the two nodes.")
    if theirs["machine"] != ours["machine"]:
        difference = f"The destination is {ours['machine']}, and the source {theirs['machine']}."
    elif lacking := sorted(set(theirs["cpu_flags"]) - set(ours["cpu_flags"])):
        difference = f"The destination's processor lacks {', '.join(lacking[:5])}."
    elif (theirs["gpu"], theirs["gpu_driver"]) != (ours["gpu"], ours["gpu_driver"]):
        difference = "The destination has another GPU chip or driver."
    elif resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY:
        difference = "The destination's job has a limit on the size of files, and the pages wait in one."
    else:
        return
    raise LiveError(f"{difference} Use handoff or checkpoint.")


def memory_limit() -> int:
    """The job's, in bytes. 0 is none."""

    def number(name: str) -> int:
        return int(value) if (value := os.environ.get(name, "")).isdecimal() else 0

    return 2**20 * (
        number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
    )


def check_room(size: int, on_gpus: int, *, loading: bool = False) -> None:
    """The kernel would kill a job that has too little. The GPUs' memory passes through the host's."""
    needed = size + on_gpus + min(size + on_gpus, 2 * STRETCH) * loading
    if (on_gpus or loading) and 0 < (limit := memory_limit()) < needed:
        needs = f"The move needs {needed >> 20} MB of the job's memory"
        needs += ", with what is on its GPUs" * bool(on_gpus)
        raise LiveError(f"{needs}, but it has {limit >> 20} MB. Submit it with a larger --mem.")


def loads_lazily(size: int, *, gpu: bool) -> bool:
    """That needs room for the pages twice over. A GPU's driver pins pages, so it needs them at once."""
    has_room = not memory_limit() or memory_limit() > 2.2 * size
    return has_room and not gpu and os.environ.get("MOORAGE_LIVE_LAZY") != "0"
