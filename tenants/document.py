"""YAML whose every value knows its line. Values are read as the type that is wanted, never guessed."""

import difflib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import yaml

from tenants.refusal import Refused

MOST_NODES = 1_000_000
MOST_CHARACTERS = 100_000_000
MOST_LEVELS = 100  # of the file, through its aliases
MOST_DEPTH = 20  # of a value that another program defines
BOOL = "tag:yaml.org,2002:bool"
NULL = "tag:yaml.org,2002:null"
MERGE = "tag:yaml.org,2002:merge"


class LineError(Refused):
    """A mistake whose message already names its line."""


@dataclass(frozen=True)
class Value:
    node: yaml.Node
    key: str
    line: int

    def mistake(self, message: str) -> LineError:
        return LineError(f"Line {self.line}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this line on whatever an action refuses, or the line of the very field if it says which."""
        try:
            yield
        except LineError:
            raise
        except Refused as error:
            named = self.entries().get(error.field) if self.is_mapping else None
            mistake = (named or self).mistake(str(error))
            mistake.code, mistake.status = error.code, 409 if error.status == 409 else 400
            raise mistake from None

    def only_once(self, name: str, lines: dict[str, int]) -> None:
        """`lines` holds where each name so far was given."""
        if name.lower() in lines:
            raise self.mistake(f"{name} is already given on line {lines[name.lower()]}.")
        lines[name.lower()] = self.line

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_empty(self) -> bool:
        return self.node.tag == NULL

    def entries(self) -> dict[str, "Value"]:
        if self.is_empty:
            return {}
        if not self.is_mapping:
            raise self.mistake(f"{self.key} must hold `key: value` pairs.")
        inherited: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key, node in self.node.value:
            line = key.start_mark.line + 1
            if key.tag == MERGE:
                source = Value(node, self.key, line)
                for mapping in [source] if source.is_mapping else source.items():
                    inherited = mapping.entries() | inherited
                continue
            name = Value(key, "A key", line).text()
            if name in own:
                raise Value(node, name, line).mistake(f"{name} is already given on line {own[name].line}.")
            own[name] = Value(node, name, line)
        return inherited | own

    def fields(self, required: Collection[str], optional: Collection[str] = ()) -> dict[str, "Value"]:
        entries, known = self.entries(), [*required, *optional]
        for name, value in entries.items():
            if name not in known:
                close = difflib.get_close_matches(name.lower(), known, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"The keys here are: {', '.join(known)}."
                raise value.mistake(f"unknown key {name!r}. {hint}")
        if missing := [name for name in required if name not in entries]:
            raise self.mistake(f"{self.key} lacks {' and '.join(missing)}.")
        return entries

    def items(self) -> list["Value"]:
        if self.is_empty:
            return []
        if not isinstance(self.node, yaml.SequenceNode):
            raise self.mistake(f"{self.key} must be a list, with a `-` before each item.")
        return [Value(node, f"this item of {self.key}", node.start_mark.line + 1) for node in self.node.value]

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.mistake(f"{self.key} must be a single value.")
        if self.is_empty and not self.node.value:
            raise self.mistake(f"{self.key} has no value. If it starts with #, put it in quotes.")
        if re.search("[\0\ud800-\udfff]", self.node.value):
            raise self.mistake(f"{self.key} holds a character that is not text.")
        return self.node.value.strip()

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    def _matching(self, pattern: str, wanted: str) -> str:
        if not re.fullmatch(pattern, self.text(), re.ASCII):
            raise self.mistake(f"{self.key} is {self.text()[:60]!r}, but must be {wanted}.")
        return self.text()

    def count(self) -> int:
        return int(self._matching(r"\d{1,9}", "a whole number, such as 8"))

    def number(self) -> float:
        return float(self._matching(r"\d{1,9}(\.\d{1,9})?", "a number, such as 100 or 2.5"))

    def amount(self) -> Decimal:
        return Decimal(
            self._matching(r"\d{1,8}(\.\d{0,6})?|\.\d{1,6}", 'a price with a decimal point, such as "1.90"')
        )

    def factor(self) -> Decimal:
        return Decimal(self._matching(r"\d{1,4}(\.\d{1,3})?", "from 0 to 9999.999, such as 3 or 0.25"))

    def cap(self) -> int | None:
        text = self._matching(r"(?i)\d{1,18}|none|null|~", "a whole number, such as 200000, or none")
        return int(text) if text.isdigit() else None

    def data(self, depth: int = 0) -> object:
        """As JSON would hold it, for a part that another program defines."""
        if depth > MOST_DEPTH:
            raise self.mistake("this value is nested too deeply.")
        if self.is_mapping:
            return {name: value.data(depth + 1) for name, value in self.entries().items()}
        if isinstance(self.node, yaml.SequenceNode):
            return [item.data(depth + 1) for item in self.items()]
        if self.is_empty:
            return None
        if self.node.tag == BOOL:
            return self.flag()
        number = re.fullmatch(r"-?\d{1,18}(\.\d+)?([eE][-+]?\d\d?)?", self.text(), re.ASCII)
        if number is None:
            return self.text()
        return float(number[0]) if number.lastindex else int(number[0])

    def one_of(self, words: Collection[str]) -> str:
        return self._matching(f"(?i){'|'.join(map(re.escape, words))}", " or ".join(words)).lower()

    def flag(self) -> bool:
        return self._matching(r"(?i)true|false|yes|no", "true or false").lower() in ("true", "yes")

    def moment(self) -> datetime:
        wanted = "a date such as 2026-03-01, or a time such as 2026-03-01T12:00:00Z"
        try:
            moment = datetime.fromisoformat(self._matching(r"[1-8]\d{3}-\d\d-\d\d([T ].+)?", wanted))
        except ValueError as error:
            raise self.mistake(
                f"{self.key} is {self.text()[:60]!r} ({error}), but must be {wanted}."
            ) from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _decode(data: bytes) -> str:
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise LineError(f"Line {line}: this is not UTF-8. Save the file as UTF-8.") from None


def _check_size(root: yaml.Node) -> None:
    """Aliases can make a few lines stand for billions of values, or for a loop."""
    pending, nodes, characters = [(root, 0)], 1, 0
    while pending:
        node, level = pending.pop()
        if isinstance(node, yaml.ScalarNode):
            inner, characters = [], characters + len(node.value)
        elif isinstance(node, yaml.MappingNode):
            inner = [part for pair in node.value for part in pair]
            nodes += len(node.value)
        else:
            inner = node.value
            nodes += len(inner)
        if nodes > MOST_NODES or characters > MOST_CHARACTERS or level > MOST_LEVELS:
            raise LineError(
                f"Line {node.start_mark.line + 1}: aliases make the file too large, or loop, "
                "or it is nested too deeply."
            )
        pending += [(part, level + 1) for part in inner]


def read_document(data: bytes) -> Value:
    text = _decode(data)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if (at := text.find("\xa0")) >= 0:
            hint += f" Line {text[:at].count(chr(10)) + 1} has a no-break space, which is no space to YAML."
        raise LineError(f"Line {line}: this is not valid YAML: {error.problem}{began}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise LineError(f"Line {text[: error.position].count(chr(10)) + 1}: {error.reason}.") from None
    except RecursionError:
        raise LineError("Line 1: the file is nested too deeply.") from None
    if root is None:
        raise LineError("Line 1: the file is empty.")
    _check_size(root)
    return Value(root, "the file", root.start_mark.line + 1)
