"""Separates a script's header into words, and leaves a script in which sbatch finds no directive."""

import re
from dataclasses import dataclass

from scheduling.sbatch.messages import shown
from scheduling.sbatch.spec import ScriptError
from scheduling.sbatch.text import split_lines

MAX_WORDS = 1000

# C's isspace(), not Python's: if the two disagreed on where the header ends, a directive could get through.
_SPACE = " \t\n\v\f\r"
_DIRECTIVE = re.compile(r"#SBATCH|#SLURM(?=[ \t]*-)")
_NEAR_MISS = re.compile(r"[ \t]*#SBATCH[ \t]+-", re.IGNORECASE)
_OTHER_SCHEDULER = re.compile(r"#(PBS|BSUB)\b")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*['"\\]?([A-Za-z_]\w*)""")


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    line: int


def split_header(script: str, notes: list[str]) -> tuple[list[Word], str]:
    lines = split_lines(script)
    words: list[Word] = []
    foreign: list[int] = []
    end = len(lines)
    for index, line in enumerate(lines):
        number = index + 1
        if line.lstrip(_SPACE)[:1] not in ("", "#"):
            end = index
            break
        if "\r" in line and "#SBATCH" in line:
            raise ScriptError(
                f"Line {number}: a carriage return sits inside the line. Save the script with one kind of "
                "line end."
            )
        if magic := _DIRECTIVE.match(line):
            words += _split_words(line[magic.end() :], number, notes)
        elif _NEAR_MISS.match(line):
            notes.append(
                f"Line {number}: this is a comment to sbatch, and is ignored. A directive starts with "
                "#SBATCH in capitals, in the first column."
            )
        elif _OTHER_SCHEDULER.match(line):
            foreign.append(number)
        if len(words) + len(notes) > MAX_WORDS:
            raise ScriptError(f"Line {number}: the header is over {MAX_WORDS} options long. Remove repeats.")
        if line.startswith(("#SBATCH", "#SLURM")):
            lines[index] = "#" + line

    if foreign:
        notes.append(f"Line {foreign[0]}: #PBS and #BSUB lines are ignored. Write them as #SBATCH lines.")
    late = _first_late_directive(lines, end)
    ending = lines[end].lstrip(_SPACE) if end < len(lines) else ""
    if not ending[:1].isprintable() and (late or "#SBATCH" in ending):
        raise ScriptError(
            f"Line {end + 1}: the invisible character {shown(ending[0])} ends the header early, so the "
            "#SBATCH lines from there on would be lost. Remove it."
        )
    if late:
        notes.append(
            f"Line {late}: #SBATCH lines from here on are ignored, as sbatch stops reading at the first "
            f"command ({shown(lines[end])}, line {end + 1}). Move them above it."
        )
    return words, "\n".join(_with_interpreter(lines, notes)) + "\n"


def _split_words(text: str, line: int, notes: list[str]) -> list[Word]:
    words: list[str] = []
    word: list[str] = []
    quote = ""
    characters = iter(text)
    for character in characters:
        if character == "\\":  # Unlike a shell, sbatch honours this inside single quotes too.
            word.append(next(characters, ""))
        elif quote:
            if character == quote:
                quote = ""
            else:
                word.append(character)
        elif character in "\"'":
            quote = character
        elif character == "#":
            if word and next(characters, " ") not in _SPACE:
                notes.append(
                    f"Line {line}: the # after {shown(''.join(word))} starts a comment, as it does for "
                    "sbatch. Write \\# if it belongs to the value."
                )
            break
        elif character in _SPACE:
            words.append("".join(word))
            word = []
        else:
            word.append(character)
    if quote:
        raise ScriptError(
            f"Line {line}: the quote {quote} in {shown(text.strip())} is never closed. Close it."
        )
    return [Word(each, line) for each in [*words, "".join(word)] if each]


def _first_late_directive(lines: list[str], start: int) -> int | None:
    """A here-document that writes another job's script is deliberate, and earns no note."""
    delimiter = None
    for number, line in enumerate(lines[start:], start + 1):
        if delimiter:
            delimiter = None if line.strip() == delimiter else delimiter
        elif line.startswith("#SBATCH"):
            return number
        elif opening := _HERE_DOCUMENT.search(line):
            delimiter = opening[1]
    return None


def _with_interpreter(lines: list[str], notes: list[str]) -> list[str]:
    first = next(index for index, line in enumerate(lines) if line.strip())
    opening = lines[first].lstrip(_SPACE)
    if not opening.startswith("#!"):
        notes.append("Line 1: the script has no #! line, so it runs with /bin/bash.")
        return ["#!/bin/bash", *lines]
    if not opening[2:].strip():
        raise ScriptError(f"Line {first + 1}: #! names no interpreter. Write #!/bin/bash.")
    if any(line.strip(_SPACE) for line in lines[:first]):
        # Removing such a line would turn the comments after it into a header that was never read.
        raise ScriptError("Line 1: invisible characters come before the #! line. Remove them.")
    if opening != lines[0]:
        notes.append(f"Line {first + 1}: the blank space before #! was removed, as #! must come first.")
    return [opening, *lines[first + 1 :]]
