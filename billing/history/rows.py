"""One row's cells, by column. What can't be read refuses the file, with its line and value."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from billing.history import cells
from billing.history.cells import ORIGINAL, UNSET
from billing.history.columns import FORMAT
from federation.slurm.read import gpus, tres, values
from federation.slurm.records import Gpus
from tenants.errors import Refused

T = TypeVar("T")

LONGEST = 20 * 366 * 86400
AGAIN = f"Run sacct with --parsable2 --format={FORMAT}."
HEADINGS = {name.lower(): name for name in (*FORMAT.split(","), "Elapsed", "Suspended", "AllocCPUS")}

_ID = re.compile(r"(\d{1,10})(?:_(\d{1,9})|\+(\d{1,4}))?")
_TRES = re.compile(r"[^\s=,]+=[^\s=,]*[^\s=,+](?:,[^\s=,]+=[^\s=,]*[^\s=,+])*")


@dataclass(slots=True)
class Row:
    line: int
    cells: dict[str, str]

    def text(self, name: str) -> str:
        text = self.cells.get(name, "")
        return "" if text.lower() in UNSET else text

    def refuse(self, name: str, why: str) -> NoReturn:
        value = self.cells.get(name, "")[:80]
        raise Refused(f"Line {self.line}: {HEADINGS.get(name, name)} {value!r} {why}", "file")

    def read(self, name: str, reader: Callable[[str], T]) -> T | None:
        try:
            return reader(text) if (text := self.text(name)) else None
        except ValueError as error:
            self.refuse(name, str(error))

    def ids(self, name: str) -> tuple[int, int | None, int | None]:
        raw = self.read("jobidraw", lambda text: cells.whole(text, near=LONGEST))
        found = _ID.fullmatch(self.cells[name])
        if found and found[2]:
            return int(found[1]), int(found[2]), raw
        if found:
            number = raw or int(found[1]) + int(found[3] or 0)
        elif not (number := raw or self.read(name, lambda text: cells.whole(text, near=LONGEST)) or 0):
            self.refuse(name, f"is not a job's id. {ORIGINAL}")
        return number, None, number


def allocation(text: str) -> tuple[Gpus, int]:
    text = text.replace(" ", "")
    try:
        if _TRES.fullmatch(text):
            return gpus.in_tres(text), values.count(tres.amounts(text).get("cpu", "")) or 0
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"is not a list such as cpu=8,gres/gpu=1. {AGAIN}")
