"""From an uploaded file to the lines of a script."""

import codecs
import re

from scheduling.sbatch.spec import ScriptError

MAX_SCRIPT_BYTES = 4 * 1024 * 1024  # slurmctld's default max_script_size

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = (
    "holds a NUL byte, so this is a binary file or UTF-16 with no byte order mark. "
    "Submit a text script saved as UTF-8, and call any program from it."
)


def decode_script(data: bytes) -> str:
    """Legacy code pages are refused: a guess would change the bytes of paths and arguments."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8":
        _refuse_nul(data.decode("latin-1"))
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = _last_line(data[: error.start].decode(encoding, "replace"))
        raise ScriptError(
            f"Line {line}: the byte 0x{data[error.start]:02x} isn't valid {encoding.upper()}. "
            "Save the script as UTF-8."
        ) from None
    _refuse_nul(text)
    return text.lstrip("\ufeff")


def split_lines(script: str) -> list[str]:
    script = script.lstrip("\ufeff")
    _refuse_nul(script)
    if not script.strip():
        raise ScriptError("The script is empty. Give it at least one command to run.")
    try:
        size = len(script.encode())
    except UnicodeEncodeError as error:
        line = _last_line(script[: error.start])
        raise ScriptError(f"Line {line}: this isn't Unicode text. Save the script as UTF-8.") from None
    if size > MAX_SCRIPT_BYTES:
        raise ScriptError("The script is over Slurm's limit of 4 MiB. Keep its data in a separate file.")

    script = re.sub(r"(?<!\r)\r+(?:\n|\Z)", "\n", script)
    # In a Unix file a lone carriage return may be data, so it ends a line only if the first line's does.
    if "\r" in script.partition("\n")[0]:
        script = script.replace("\r", "\n")
    return script.removesuffix("\n").split("\n")


def _refuse_nul(text: str) -> None:
    before, nul, _ = text.partition("\0")
    if nul:
        raise ScriptError(f"Line {_last_line(before)} {_BINARY}")


def _last_line(text: str) -> int:
    return len(re.findall(r"\r\n|\r|\n", text)) + 1
