"""What a live job says of its node, and whether a process could go from one such node to another."""

import re
from dataclasses import dataclass
from typing import Self

OTHER_WAYS = "Work that is submitted with --movable handoff or checkpoint has no such limit."
MOST_FLAGS, MOST_FLAGS_SHOWN = 300, 5


def printable(value: object, most: int) -> str:
    return "".join(filter(str.isprintable, value[:most])) if isinstance(value, str) else ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Abilities:
    why_not: str = ""
    machine: str = ""
    criu: str = ""
    cpu_flags: tuple[str, ...] = ()  # of instruction sets, by which libraries choose their code
    gpu: str = ""
    gpu_driver: str = ""
    key: str = ""  # a fingerprint

    @classmethod
    def read(cls, said: object) -> Self | None:
        """It comes from the tenant's job, so it is bounded, and decides nothing but that job's own moves."""
        if not isinstance(said, dict):
            return None
        listed = said.get("cpu_flags")
        flags = {printable(flag, 40) for flag in listed[:MOST_FLAGS]} if isinstance(listed, list) else set()
        names = ("machine", "criu", "gpu", "gpu_driver", "key")
        return cls(
            why_not=printable(said.get("why_not"), 300),
            cpu_flags=tuple(sorted(filter(None, flags))),
            **{name: printable(said.get(name), 100) for name in names},
        )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version)[:2]]


def mismatch(source: Abilities, there: Abilities) -> str:
    """Why the source's process can't go on there. Empty when it can."""
    if there.why_not:
        return f"Its node can't take live moves. {there.why_not}"
    if there.key != source.key:
        return "Its node has another /etc/moorage/live.key than the source's. Staff can give them the same."
    if there.machine != source.machine:
        return f"Its node is {there.machine}, and the program runs on {source.machine}. {OTHER_WAYS}"
    if lacked := sorted(set(source.cpu_flags) - set(there.cpu_flags)):
        shown = ", ".join(lacked[:MOST_FLAGS_SHOWN]) + " and more" * (len(lacked) > MOST_FLAGS_SHOWN)
        return f"Its CPU lacks {shown}, which the program may be using. {OTHER_WAYS}"
    if _release(there.criu) < _release(source.criu):
        return f"Its node has CRIU {there.criu}, which is older than the source's {source.criu}."
    if source.gpu and there.gpu != source.gpu:
        return (
            f"Its GPU is {there.gpu or 'unknown'}, and the program's state is for {source.gpu}. {OTHER_WAYS}"
        )
    if source.gpu and there.gpu_driver != source.gpu_driver:
        return f"Its GPU driver is {there.gpu_driver}, and the program has loaded {source.gpu_driver}."
    return ""
