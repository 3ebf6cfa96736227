"""How notes and errors point at a line of the script, or at the request."""

from collections.abc import Iterator
from contextlib import contextmanager

from scheduling.sbatch.spec import Directive, ScriptError


def shown(text: str) -> str:
    """The user's text, cut short and with invisible characters spelled out."""
    text = text if len(text) <= 80 else text[:77] + "..."
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _spelled(directive: Directive) -> str:
    dashes = "-" if len(directive.name) == 1 else "--"
    value = "" if directive.value is None else f"={directive.value}"
    return shown(f"{dashes}{directive.name}{value}")


def about(directive: Directive) -> str:
    """The opening of a message."""
    place = "In the request" if directive.line is None else f"Line {directive.line}"
    return f"{place}: {_spelled(directive)}"


def cited(directive: Directive) -> str:
    """A second directive, in the middle of a message."""
    place = "in the request" if directive.line is None else f"line {directive.line}"
    return f"{_spelled(directive)} ({place})"


@contextmanager
def blaming(directive: Directive) -> Iterator[None]:
    """Value parsers know the fix but not the place, so the place is added here."""
    try:
        yield
    except ScriptError as error:
        hint = " Shell variables aren't expanded here." if "$" in (directive.value or "") else ""
        raise ScriptError(f"{about(directive)} isn't valid. {error}{hint}") from None
