"""The tasks that an --array value names."""

import re

from scheduling.sbatch.spec import ScriptError

MAX_TASKS = 100_000
MAX_INDEX = 4_000_000  # the most that any cluster's MaxArraySize allows

_FIX = "Give indexes or rising ranges, such as 0-9, 1,3,5 or 0-15:4, and then %N to run N at a time."


def parse_array(text: str) -> tuple[int, ...]:
    indexes, percent, at_once = text.partition("%")
    if percent and not re.fullmatch(r"[0-9]{1,9}", at_once):
        raise ScriptError(_FIX)
    if indexes.startswith("[") and indexes.endswith("]"):
        indexes = indexes[1:-1]
    spans = [_span(item) for item in indexes.split(",") if item]
    if not spans:
        raise ScriptError(_FIX)
    if sum(map(len, spans)) > MAX_TASKS:
        raise ScriptError(f"An array has at most {MAX_TASKS:,} tasks. Split it, or do more in each task.")
    if max(span[-1] for span in spans) > MAX_INDEX:
        raise ScriptError(f"Keep the indexes at or under {MAX_INDEX:,}, and add an offset in the script.")
    return tuple(sorted({index for span in spans for index in span}))


def _span(item: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,9}))?)?", item)
    if not match:
        raise ScriptError(_FIX)
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first or not step:
        raise ScriptError(_FIX)
    return range(first, last + 1, step)
