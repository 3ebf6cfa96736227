"""Tells CRIU where the pages are. Only numbers come from the user, so the maps are well formed.

A page's content needs no signature: the user could have written anything to their own memory.
"""

from __future__ import annotations

import os
import re
import resource
import struct
from pathlib import Path

from moorage_live.keeper.protobuf import write_image
from moorage_live.keeper.wire import Refused

PAGE = resource.getpagesize()
GAP, NOW, LATE, PAD = range(4)  # a pad takes room in the file, and no addresses
# CRIU counts the pages of any run in an int, and also the bytes of one that it loads.
LONGEST = {GAP: 2**30, PAD: 2**30, NOW: 2**28 // PAGE, LATE: 2**28 // PAGE}
MAGIC, IN_PARENT, LAZY, PRESENT = struct.pack("II", 0x54564319, 0x56084025), 1, 2, 4


def open_pages(folder: Path, number: int) -> int:
    """A sparse file, in which the runs have their places from the first round on."""
    return os.open(folder / f"pages-{number:d}.img", os.O_WRONLY | os.O_CREAT)


def write_pagemaps(images: Path, name: str, number: int, runs: list[tuple[int, int]]) -> None:
    """The runs follow each other from address 0. The parent's map has them all, so positions add up."""
    whole, held, at = [{1: [number]}], [{1: [number]}], 0
    for kind, pages in runs:
        if not 0 < pages <= LONGEST[kind] or at > 2**57:
            raise Refused("moorage-live was given pages that can't exist.")
        entry = {1: [0 if kind == PAD else at], 2: [pages], 5: [pages]}  # 4.2 reads the wider field
        late = LAZY * (kind == LATE)
        whole.append({**entry, 4: [PRESENT | late]})
        held += [{**entry, 4: [IN_PARENT | late]}] * (kind in (NOW, LATE))
        at += pages * PAGE * (kind != PAD)
    if not re.fullmatch(r"pagemap-(shmem-)?\d+", name) or not 0 <= number < 2**31:
        raise Refused("moorage-live was given pages that can't exist.")
    for folder, entries in ((images / "parent", whole), (images, held)):
        write_image(folder / f"{name}.img", MAGIC, entries)
        os.close(open_pages(folder, number))
