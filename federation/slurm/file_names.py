r"""Paths inside a folder, as text. A name on a cluster is any bytes, so some are written as \xNN."""

import re

ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")
LONGEST_NAME = 255
LONGEST_PATH = 4000


def _shown(character: str) -> str:
    if character.isprintable() and character != "\\":
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))


def name_as_text(name: bytes) -> str:
    """One printable line, from which `path_parts` gets the same bytes back."""
    return "".join(map(_shown, name.decode(errors="surrogateescape")))


def path_as_text(parts: tuple[bytes, ...]) -> str:
    return "/".join(map(name_as_text, parts))


def path_parts(path: str) -> tuple[bytes, ...]:
    """Raises ValueError, with what to tell the user."""
    try:
        written = [part for part in path.encode().split(b"/") if part not in (b"", b".")]
    except UnicodeEncodeError:
        raise ValueError(r"The path is not valid text. Write a byte that isn't UTF-8 as \xNN.") from None
    parts = tuple(ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), part) for part in written)
    if any(part in (b".", b"..") or b"/" in part or b"\0" in part for part in parts):
        raise ValueError("A path stays inside its folder: no name in it may be .. or hold a slash or a NUL.")
    if any(len(part) > LONGEST_NAME for part in parts) or len(b"/".join(parts)) > LONGEST_PATH:
        raise ValueError(f"A name has up to {LONGEST_NAME} bytes, and a path up to {LONGEST_PATH:,}.")
    return parts
