"""An evaluation's file: one JSON value a line, as people and their tools save it."""

import codecs
import json
import re
from typing import Any, Dict, Iterator, NamedTuple, Optional

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
PATHS = ("/chat/completions", "/completions", "/embeddings", "/responses")
OURS = ("id", "custom_id", "expected", "url", "method", "body")


class Prompt(NamedTuple):
    line: int
    id: Any
    path: str
    body: Dict[str, Any]
    expected: Optional[str]


def _text(data: bytes) -> str:
    encoding = next((name for mark, name in MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ValueError(f"Line {line}: this is not UTF-8. Save the file as UTF-8.") from None


def _prompt(number: int, row: Any, embeds: bool) -> Prompt:
    row = {"prompt": row} if isinstance(row, str) else row
    if not isinstance(row, dict):
        raise ValueError("it must be an object or a string. Put each prompt on a line of its own")
    if isinstance(row.get("body"), dict):  # as in OpenAI's batch files
        path, body = re.sub(r"^/v1", "", str(row.get("url", PATHS[0]))), dict(row["body"])
        if path not in PATHS:
            raise ValueError("its url must be /v1 and one of " + ", ".join(PATHS))
    else:
        body = {name: value for name, value in row.items() if name not in OURS}
        path = "/embeddings" if embeds else "/chat/completions"
        text = body.pop("prompt", None) or body.pop("input", None)
        if embeds and text:
            body["input"] = text
        elif isinstance(text, str) and not body.get("messages"):
            body["messages"] = [{"role": "user", "content": text}]
        elif embeds or not (isinstance(body.get("messages"), list) and body["messages"]):
            raise ValueError('it needs a "prompt" that is text, or a list of "messages"')
    expected = None if row.get("expected") is None else str(row["expected"])
    return Prompt(number, row.get("id", row.get("custom_id")), path, body, expected)


def read_prompts(data: bytes, embeds: bool) -> Iterator[Prompt]:
    """Raises ValueError, with the line."""
    # Not splitlines: JSON may hold a raw U+2028, which is no line end here.
    for number, line in enumerate(re.split(r"\r*\n|\r", _text(data)), 1):
        line = line.strip().lstrip("\ufeff")
        try:
            if line:
                yield _prompt(number, json.loads(line), embeds)
        except RecursionError:
            raise ValueError(f"Line {number}: it is nested too deeply.") from None
        except json.JSONDecodeError as error:
            why = f"this is not JSON ({error.msg}, at character {error.colno})"
            raise ValueError(f"Line {number}: {why}. Put each prompt on one line.") from None
        except ValueError as error:
            raise ValueError(f"Line {number}: {error}.") from None
