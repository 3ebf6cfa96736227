"""Slurm's short form for a list of nodes: `gpu[01-04,09],login`."""

import re
from collections.abc import Iterable
from itertools import groupby, product
from math import prod

MAX_NAMES = 100_000
_MAX_NAME_LENGTH = 255

_NO_NODES = frozenset({"", "(null)", "None assigned"})
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,255}")
_PATTERN = re.compile(r"(?:[A-Za-z0-9_.-]|\[[0-9,-]++\])++")
_SEPARATORS = re.compile(r"[,\s]*")
_BRACKETS = re.compile(r"\[(.*?)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})")


def expand(text: str) -> tuple[str, ...]:
    """Every name in the list, in order. Raises ValueError for a malformed or huge list."""
    text = text.strip()
    if text in _NO_NODES:
        return ()
    if _NAME.fullmatch(text):
        return (text,)
    if _SEPARATORS.fullmatch(_PATTERN.sub("", text)) is None:
        raise ValueError(f"{text[:80]!r} is not a node list; write it like gpu[01-04,09],login")
    names: list[str] = []
    for pattern in _PATTERN.findall(text):
        names += _expand_pattern(pattern, room=MAX_NAMES - len(names))
    return tuple(names)


def compress(names: Iterable[str]) -> str:
    """A short list that expands to these names, sorted and each once."""
    parts = []
    numbered = []
    for name in set(names):
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name[:80]!r} is not a node name; use letters, digits, '.', '-' and '_'")
        if match := _NUMBERED.fullmatch(name):
            numbered.append((match[1], len(match[2]), match[2]))
        else:
            parts.append(name)
    for prefix, group in groupby(sorted(numbered), key=lambda entry: entry[0]):
        numbers = [digits for _, _, digits in group]
        parts.append(prefix + (numbers[0] if len(numbers) == 1 else f"[{_join_runs(numbers)}]"))
    return ",".join(sorted(parts))


def _expand_pattern(pattern: str, room: int) -> list[str]:
    pieces = _BRACKETS.split(pattern)
    literals = pieces[::2]
    groups = [[_read_range(part) for part in group.split(",")] for group in pieces[1::2]]
    # The text may be a user's, so its size is worked out before anything is built.
    longest = sum(map(len, literals)) + sum(
        max(max(width, len(str(span[-1]))) for span, width in group) for group in groups
    )
    if longest > _MAX_NAME_LENGTH:
        raise ValueError(f"a node name in {pattern[:80]!r} is longer than {_MAX_NAME_LENGTH} characters")
    if prod(sum(len(span) for span, _ in group) for group in groups) > room:
        raise ValueError(f"the node list has more than {MAX_NAMES:,} names; shorten it")
    endings = [
        [f"{number:0{width}}{literal}" for span, width in group for number in span]
        for group, literal in zip(groups, literals[1:], strict=True)
    ]
    return [literals[0] + "".join(choice) for choice in product(*endings)]


def _read_range(text: str) -> tuple[range, int]:
    """The numbers and their padded width, which Slurm takes from the first one."""
    match = _RANGE.fullmatch(text)
    if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise ValueError(f"{text[:80]!r} is not a range of nodes; write it like 01-04")
    return span, len(match[1])


def _join_runs(numbers: list[str]) -> str:
    runs = [[numbers[0], numbers[0]]]
    for digits in numbers[1:]:
        first, last = runs[-1]
        if digits == f"{int(last) + 1:0{len(first)}}":
            runs[-1][1] = digits
        else:
            runs.append([digits, digits])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
