"""Parsers for the plain values of options. Each error is the fix; the caller adds the place."""

import re
from collections.abc import Callable
from math import prod

from scheduling.sbatch.spec import ScriptError

MAX_NUMBER = 2**31 - 1
MAX_SHORT = 65533  # Slurm keeps per-task and per-node counts in 16 bits, and reserves the top two values
MAX_HOSTS = 65536

_SIGNALS = "HUP INT QUIT ABRT KILL ALRM TERM CHLD USR1 USR2 URG CONT STOP TSTP TTIN TTOU XCPU"
_HOST = r"(?:[\w.-]|\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\])+"
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d)? ?(?:am|pm)?|noon|midnight|elevenses|fika|teatime"
_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DATE = rf"\d{{4}}-{_MONTH}-{_DAY}|{_MONTH}[/.]?{_DAY}(?:[/.]?\d\d)?|today|tomorrow"
_MOMENT = (
    rf"now(?: ?\+\d{{1,9}} ?(?:(?:second|minute|hour|day|week)s?)?)?"
    rf"|(?:{_DATE})(?:[T -]?(?:{_CLOCK}))?|(?:{_CLOCK})(?: (?:{_DATE}))?"
)


def matching(pattern: str, fix: str) -> Callable[[str], re.Match[str]]:
    compiled = re.compile(pattern, re.ASCII)

    def parse(text: str) -> re.Match[str]:
        if match := compiled.fullmatch(text):
            return match
        raise ScriptError(fix)

    return parse


def parse_number(text: str, least: int = 1, most: int = MAX_NUMBER) -> int:
    if re.fullmatch(r"[+-]?[0-9]{1,18}", text) and least <= int(text) <= most:
        return int(text)
    raise ScriptError(f"Give a whole number from {least} to {most}.")


def parse_short(text: str) -> int:
    return parse_number(text, most=MAX_SHORT)


def parse_nice(text: str) -> int:
    return parse_number(text, least=2 - MAX_NUMBER, most=MAX_NUMBER - 2)


def parse_minutes(text: str) -> int | None:
    """A Slurm time limit, rounded up to a minute. None when unlimited, which 0 also means."""
    text = text.strip()
    if text.lower() in ("-1", "infinite", "unlimited"):
        return None
    match = re.fullmatch(r"(?:([0-9]{1,12})-)?([0-9]{1,12}(?::[0-9]{1,12}){0,2})", text)
    if not match:
        raise ScriptError(
            "Give a time as minutes, minutes:seconds, hours:minutes:seconds, days-hours, "
            "days-hours:minutes or days-hours:minutes:seconds."
        )
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(map(prod, zip(parts, units, strict=False)))
    if seconds > MAX_NUMBER - 60:
        raise ScriptError("Give a time under 68 years, or UNLIMITED.")
    return -(-seconds // 60) or None


def parse_megabytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18})(?:([KMGT])B?)?", text, re.ASCII | re.IGNORECASE)
    if not match:
        raise ScriptError("Give a whole number of megabytes, or one with K, M, G or T, such as 1536M or 16G.")
    kilobytes: int = int(match[1]) * 1024 ** "KMGT".index((match[2] or "M").upper())
    if kilobytes > MAX_NUMBER * 1024:
        raise ScriptError("Give a size under 2048T.")
    return -(-kilobytes // 1024)


def parse_nodes(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,10})([kK]?)(?:-([0-9]{1,10})([kK]?))?", text)
    if match:
        least = int(match[1]) * (1024 if match[2] else 1)
        most = int(match[3]) * (1024 if match[4] else 1) if match[3] else least
        if 1 <= least <= most <= MAX_NUMBER:
            return least, most
    raise ScriptError("Give a number of nodes from 1 up, or a rising range such as 2-4.")


def parse_hosts(text: str) -> frozenset[str]:
    hosts: set[str] = set()
    room = MAX_HOSTS
    if re.sub(_HOST, "", text, flags=re.ASCII).strip(", "):
        raise ScriptError("Give node names such as gpu01,gpu[04-07]. A file of names can't be used.")
    for pattern in re.findall(_HOST, text, re.ASCII):
        if len(pattern.partition("[")[0]) > 255 or pattern.count("[") > 4:
            raise ScriptError("Give shorter node names, with at most four ranges in each.")
        names = [""]
        for index, piece in enumerate(re.split(r"[\[\]]", pattern)):
            endings = _numbers(piece, room // len(names)) if index % 2 else [piece]
            names = [name + ending for name in names for ending in endings]
        room -= len(names)
        hosts.update(names)
    return frozenset(hosts)


def _numbers(ranges: str, room: int) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        values = range(int(first), int(last or first) + 1)
        if not values or len(numbers) + len(values) > room:
            raise ScriptError(f"Give rising ranges that name at most {MAX_HOSTS} nodes.")
        numbers += (str(value).zfill(len(first)) for value in values)
    return numbers


def check_signal(text: str) -> None:
    names = _SIGNALS.replace(" ", "|")
    match = re.fullmatch(
        rf"(?:(?:B|R|BR|RB):)?(?:(?:SIG)?(?:{names})|(\d{{1,2}}))(?:@(\d{{1,5}}))?",
        text,
        re.ASCII | re.IGNORECASE,
    )
    if not match or not 1 <= int(match[1] or 1) <= 64 or int(match[2] or 0) > 65535:
        raise ScriptError("Give [B:]SIGNAL[@SECONDS] with at most 65535 seconds, such as B:USR1@120.")


def check_switches(text: str) -> None:
    count, at, wait = text.partition("@")
    parse_number(count, least=0)
    if at:
        parse_minutes(wait)


check_moment = matching(
    f"(?i:{_MOMENT})", "Give a time such as 16:00, now+2hours, tomorrow or 2030-01-20T12:34:00."
)


def parse_mail_types(text: str) -> frozenset[str]:
    types = frozenset(text.upper().split(","))
    known = r"NONE|BEGIN|END|FAIL|REQUEUE|ALL|INVALID_DEPEND|STAGE_OUT|ARRAY_TASKS|TIME_LIMIT(_[589]0)?"
    # sbatch passes over a wrong name as long as one is right.
    if not any(re.fullmatch(known, each) for each in types):
        raise ScriptError("Give a list of BEGIN, END, FAIL, REQUEUE, TIME_LIMIT, ALL or NONE.")
    return types


def parse_exports(text: str) -> dict[str, str | None]:
    """Variables by name. None stands for the value in the submitter's shell."""
    variables: dict[str, str | None] = {}
    for item in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text):
        name, equals, value = item.partition("=")
        if not equals and name.upper() in ("ALL", "NONE", "NIL"):
            continue
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ScriptError("Give ALL, NONE or NAME=VALUE pairs, with commas between them.")
        variables[name] = value if equals else None
    return variables
