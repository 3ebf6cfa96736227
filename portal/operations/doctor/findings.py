from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    OK = "ok"
    WARNING = "warning"  # it works, but a failure would cost more than it need
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    check: str
    state: State
    detail: str
    mend: str = ""


def ok(check: str, detail: str) -> Finding:
    return Finding(check, State.OK, detail)


def warning(check: str, detail: str, mend: str) -> Finding:
    return Finding(check, State.WARNING, detail, mend)


def failed(check: str, detail: str, mend: str) -> Finding:
    return Finding(check, State.FAILED, detail, mend)


def words(error: object) -> str:
    """As one sentence of bounded length."""
    return (" ".join(str(error).split()) or type(error).__name__)[:300].rstrip(".") + "."
