"""One cell's number, duration or time. A ValueError says why it can't be trusted, and what to do."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

ORIGINAL = "Import sacct's own file, or open it with every column as text."
UNSET = frozenset({"", "none", "unknown", "n/a", "#n/a", "(null)", "null", "nan", "nat", "invalid", "-"})
SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001
NAMED_MONTHS = [
    form.replace("%b", month)
    for form in ("%d %b %Y", "%b %d %Y", "%d %b %y", "%a %b %d %Y", "%A %b %d %Y")
    for month in ("%b", "%B")
]

_WHOLE = re.compile(r"(\d{1,12})(?:[.,]0+)?")
_GROUPED = re.compile(r"([1-9]\d{0,2}([,.'\u2019\s])\d{3}(?:\2\d{3}){0,2})(?:(?!\2)[.,]0+)?")
_SHORTENED = re.compile(r"(\d{1,9}(?:\.\d+)?)([KM])")
_CLOCK = r"(\d{1,6}):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?(?:\s*([AP])\.?M\.?)?"
_DURATION = re.compile(rf"(?:(\d{{1,5}})(?:-| days?,? ))?{_CLOCK}", re.IGNORECASE)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)? ?(?:Z|[+-][\d:]+)?")
_DAY_AND_CLOCK = re.compile(rf"(.+?)(?:,?\s+|T){_CLOCK}", re.IGNORECASE)
_DAY = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?")
_SERIAL = re.compile(r"\d{5}[.,]\d{5,}")


class AmbiguousDateError(ValueError):
    """The day and the month could be either way round."""


def whole(text: str, near: int | None = None) -> int:
    """`near` settles whether 3.000 is three or three thousand."""
    if text.isascii() and text.isdigit() and len(text) < 13:
        return int(text)
    found = set()
    if plain := _WHOLE.fullmatch(text):
        found.add(int(plain[1]))
    if grouped := _GROUPED.fullmatch(text):
        found.add(int(grouped[1].replace(grouped[2], "")))
    if short := _SHORTENED.fullmatch(text):
        found.add(round(float(short[1]) * (1024 if short[2] == "K" else 1024**2)))
    if len(found) > 1 and near is None:
        raise ValueError(f"could be {min(found)} or {max(found)}. {ORIGINAL}")
    if not found:
        rounded = re.fullmatch(r"[\d.,]+E\+?\d+", text, re.IGNORECASE)
        cause = "was rounded by a spreadsheet" if rounded else "is not a whole number"
        raise ValueError(f"{cause}. {ORIGINAL}")
    return min(found, key=lambda number: abs(number - (near or 0)))


def _on_the_clock(hours: str, minutes: str, seconds: str | None, half: str | None) -> int:
    if seconds is None:
        raise ValueError(f"has no seconds, which a spreadsheet drops when it saves. {ORIGINAL}")
    hour = int(hours) % 12 + 12 * (half.upper() == "P") if half else int(hours)
    return hour * 3600 + int(minutes) * 60 + int(seconds)


def duration(text: str) -> int:
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError(f"is not a duration such as 1-02:03:04. {ORIGINAL}")
    return int(found[1] or 0) * 86400 + _on_the_clock(found[2], found[3], found[4], found[5])


def date_order_of(text: str) -> str:
    """`dmy` or `mdy`, if this time can be read only one way."""
    found = _DAY.match(text)
    if not found or len(found[1]) > 2:
        return ""
    return "dmy" if int(found[1]) > 12 else "mdy" if int(found[3]) > 12 else ""


def _day(text: str, order: str) -> datetime:
    if found := _DAY.fullmatch(text):
        first, second, third = int(found[1]), int(found[3]), int(found[4])
        if len(found[1]) == 4:
            year, month, day = first, second, third
        else:
            order = order or ("dmy" if found[2] == "." or first == second else "")
            if not order:
                raise AmbiguousDateError(
                    "could have the day or the month first. Give the date order: --date-order dmy or mdy."
                )
            day, month = (first, second) if order == "dmy" else (second, first)
            year = third + 2000 * (third < 100)
        with suppress(ValueError):
            return datetime(year, month, day)  # noqa: DTZ001
    words = " ".join(re.findall(r"\w+", text))
    for form in NAMED_MONTHS:
        with suppress(ValueError):
            return datetime.strptime(words, form)  # noqa: DTZ007
    raise ValueError(f"is not a date{f' in the order {order}' * bool(order)}. {ORIGINAL}")


def printed_time(text: str, order: str) -> datetime:
    """Naive, unless the text says which clock it is on."""
    found = None
    if _ISO.fullmatch(text):
        with suppress(ValueError):
            found = datetime.fromisoformat(text).replace(microsecond=0)
    elif parts := _DAY_AND_CLOCK.fullmatch(text):
        seconds = _on_the_clock(parts[2], parts[3], parts[4], parts[5])
        day = _day(parts[1], order)
        found = day + timedelta(seconds=seconds) if seconds < 86400 else None
    elif _SERIAL.fullmatch(text):
        found = SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    elif re.fullmatch(r"\d[\d,.'\s]{8,}|[\d.,]+E\+\d+", text) and 10**8 <= (epoch := whole(text)) < 10**10:
        found = datetime.fromtimestamp(epoch, UTC)
    if found is None or not 1971 <= found.year < 2200:
        raise ValueError(f"is not a date and time to the second, such as 2026-03-01T12:00:00. {ORIGINAL}")
    return found


def moments(printed: datetime, zone: ZoneInfo) -> list[datetime]:
    """What it can mean: two moments in the hour that daylight saving repeats."""
    if printed.tzinfo:
        return [printed.astimezone(UTC)]
    first, second = (printed.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first > second:
        raise ValueError(f"is in the hour that {zone} skips. Give the cluster's own time zone with --zone.")
    return [first] if first == second else [first, second]
