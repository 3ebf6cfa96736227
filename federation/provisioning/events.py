"""What Ansible did, step by step, in words that are safe to show."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

MOST_DETAIL = 1500

Outcome = Literal["ok", "changed", "skipped", "failed", "unreachable"]


@dataclass(frozen=True, slots=True)
class Event:
    host: str
    task: str
    outcome: Outcome  # in a plan, "changed" is what would change
    detail: str = ""  # never a secret


class Listener:
    """Turns ansible-runner's events into ours."""

    def __init__(self, on_event: Callable[[Event], None], optional: set[str], password: str) -> None:
        self._on_event, self._optional, self._password = on_event, optional, password
        self.changed = self.failures = 0
        self.finished = False
        self.error: BaseException | None = None
        self.printed: list[str] = []

    def __call__(self, raw: dict[str, Any]) -> bool:
        self.finished |= raw.get("event") == "playbook_on_stats"
        if raw.get("event") in ("verbose", "error"):
            self.printed.append(raw.get("stdout", ""))
        if not self.error and (event := self._read(raw.get("event", ""), raw.get("event_data", {}))):
            self.changed += event.outcome == "changed"
            self.failures += event.outcome in ("failed", "unreachable")
            try:
                self._on_event(event)
            except BaseException as error:  # raised again, once Ansible has been stopped
                self.error = error
        return False  # so that no event is written to disk

    def _read(self, kind: str, data: dict[str, Any]) -> Event | None:
        result, host = data.get("res") or {}, data.get("host", "")
        outcome: Outcome
        if kind == "runner_on_unreachable":
            outcome, detail = "skipped" if host in self._optional else "unreachable", _why(result)
            if "Host key verification failed" in detail:
                detail = "Its SSH key is not the pinned one. If it was reinstalled, give its new host_key."
        elif kind == "runner_on_failed":
            outcome, detail = "failed", _why(result)
        elif kind != "runner_on_ok" or "include_" in data.get("task_action", ""):
            return None
        elif result.get("changed"):
            outcome, detail = "changed", _what(result, data.get("task_action", ""))
        else:
            outcome, detail = "ok", ""
        return Event(host, data.get("task", ""), outcome, self.tidy(detail))

    def tidy(self, text: str) -> str:
        text = " ".join(text.replace(self._password, "***").split())
        return text if len(text) <= MOST_DETAIL else f"{text[:300]} ... {text[305 - MOST_DETAIL :]}"


def _why(result: dict[str, Any]) -> str:
    if failed := [
        item for item in result.get("results", ()) if isinstance(item, dict) and item.get("failed")
    ]:
        return _why(failed[0])
    message, errors = str(result.get("msg", "")), str(result.get("stderr") or result.get("stdout") or "")
    if "non-zero return code" in message and errors:
        return errors
    return message if errors.strip() in message else f"{message} {errors}"


def _what(result: dict[str, Any], action: str) -> str:
    if action.endswith("debug") and "results" not in result:
        return str(result.get("msg", ""))
    items = [
        each.get("item")
        for each in result.get("results", ())
        if isinstance(each, dict) and each.get("changed")
    ]
    names = [
        (item.get("dest") or item.get("path") or item.get("name")) if isinstance(item, dict) else item
        for item in items
    ]
    return ", ".join(str(name) for name in names if name)
