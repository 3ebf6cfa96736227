"""Seeded ways to spoil a good input: by bytes, by words, and by the values of its JSON."""

import io
import json
import re
import zipfile

# Each has broken a parser somewhere.
WORDS = [
    *("", " ", "\n", "\r", "\r\n", "\t", "\0", "\x1b", "\x85", "\xa0", "\u2028", "\ufeff", "\u202e"),
    *(
        "\u00b2",
        "\u0663",
        "\u0130",
        "\u00df",
        "\u017f",
        "\u212a",
        "\U0001f600",
        "\\ud800",
        "\\u0000",
        "\\x2f",
    ),
    *("0", "-1", "00", "1.5", "1e9", "1e999", "nan", "inf", "65536", "2147483648", "9" * 18, "9" * 30),
    *("9" * 400, "9" * 5000, "0-999999999999", "0001-01-01T00:00:00", "9999-12-31T23:59:59", "+23:59"),
    *("null", "None", "(null)", "Unknown", "UNLIMITED", "N/A", "true", "[]", "{}", "*a", "&a ", "<<: "),
    *"\"'\\,;:|=#%*?![]{}()<>&$@./_+-~",
    *("[" * 3000, "(" * 3000, '{"a":' * 3000, "a" * 70_000, " " * 3000, "1," * 2000, "a[1-9]" * 30),
]
VALUES = [None, True, 0, -1, 1.5, 2**31, 2**63, 10**30, 10**400, 1e308, float("nan"), float("inf"), [], {}]
VALUES += [[[]], [None], [{}], {"a": 1}, "\ud800"]
_WORD = re.compile(rb"\d+|[A-Za-z_]+|[^\w\s]")


def _in_bytes(data, dice):
    at, word = dice.randint(0, len(data)), dice.choice(WORDS).encode()
    end = at + dice.choice((0, 1, 1, 2, 8, 60))
    match dice.randrange(8):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + dice.randbytes(end - at) + data[end:]
        case 2:
            return data[:end] + data[at:end] * dice.choice((1, 2, 200)) + data[end:]
        case 3:
            lines = data.splitlines(keepends=True) or [b""]
            moved = dice.choice(lines)
            lines[dice.randrange(len(lines))] = dice.choice((b"", moved))
            return b"".join(lines)
        case 4:
            return data[:at] + word + data[end:]
    words = list(_WORD.finditer(data[:20_000]))
    if not words:
        return word
    old, other = dice.choice(words), dice.choice(words)[0]
    return data[: old.start()] + dice.choice((word, word, other, old[0] + word)) + data[old.end() :]


def _in_json(value, dice):
    if not (value and isinstance(value, dict | list)) or dice.random() < 0.1:
        if isinstance(value, str) and dice.random() < 0.6:
            return _in_bytes(value.encode(errors="replace"), dice).decode(errors="replace")
        return dice.choice(dice.choice((VALUES, VALUES, WORDS)))
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    if dice.random() < 0.1:
        del value[key]
    else:
        value[key] = _in_json(value[key], dice)
    return value


def _in_zip(data, dice):
    """Inside, or nearly every change would stop at a checksum."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
        chosen = dice.choice([name for name in old.namelist() if name.startswith("xl/work")])
        for name in old.namelist():
            new.writestr(name, _in_bytes(old.read(name), dice) if name == chosen else old.read(name))
    return packed.getvalue()


def damaged(data, dice):
    if data.startswith(b"PK") and dice.random() < 0.8:
        return _in_zip(data, dice)
    for _ in range(dice.choice((1, 1, 1, 2, 3))):
        try:
            document = json.loads(data) if data[:1] in (b"{", b"[") and dice.random() < 0.8 else None
            data = json.dumps(_in_json(document, dice)).encode() if document else _in_bytes(data, dice)
        except (ValueError, RecursionError):
            data = _in_bytes(data, dice)
    return data
