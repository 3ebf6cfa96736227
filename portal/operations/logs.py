"""How a log record is written: as a line or as JSON, with its request's id and without secrets."""

import json
import logging
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from django.core.exceptions import ImproperlyConfigured

from tenants import request_ids

HIDDEN = "[hidden]"
OURS = ("portal", "billing", "inference", "scheduling", "federation", "tenants")
SECRET_SETTING = re.compile(r"MOORAGE_(ENGINE_KEY_.*|.*(SECRET|SECRET_KEYS?|FALLBACKS|TOKEN))|HF_TOKEN")
PASSWORD_IN_URL = re.compile(r"(://[^\s:/@]{0,100}:)([^\s/]{1,500})(?=@)")
# Anything shorter would hide ordinary words.
SHORTEST_SECRET = 12
# In each, the first group stays.
SECRETS = [
    PASSWORD_IN_URL,
    re.compile(r"\b((?:mg|mgl|mk|mp|whsec)_)[\w+/=-]{32,}"),
    re.compile(r"\b(Bearer |Basic )[\w.+/=~-]{16,}"),
    re.compile(r"(/accounts/(?:invitation|password/reset/key)/)[^\s/'\"]+"),
    re.compile(r"([?&]\w{0,20}(?:code|key|password|secret|state|ticket|token)=)[^\s&'\"]+"),
]

# Set once, by the command that runs the process.
process: dict[str, str] = {}


def _own_secrets(environment: Mapping[str, str]) -> list[str]:
    found = []
    for name, value in environment.items():
        if SECRET_SETTING.fullmatch(name):
            found += [value, *value.split(",")]
        elif name.startswith("MOORAGE_") and (login := PASSWORD_IN_URL.search(value)):
            found += [login[2], unquote(login[2])]
    return sorted({secret for secret in found if len(secret) >= SHORTEST_SECRET}, key=len, reverse=True)


class Redaction:
    """A last defence: Moorage logs no secret itself, but libraries log addresses and exceptions."""

    def __init__(self) -> None:
        self._known = _own_secrets(os.environ)

    def __call__(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, HIDDEN)
        for pattern in SECRETS:
            text = pattern.sub(rf"\1{HIDDEN}", text)
        return text


class Line(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s %(message)s")
        self._redact = Redaction()

    def formatMessage(self, record: logging.LogRecord) -> str:
        line, request = super().formatMessage(record), request_ids.current.get()
        return f"{line} [{request}]" if request else line

    def format(self, record: logging.LogRecord) -> str:
        return self._redact(super().format(record))


class Json(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._redact = Redaction()

    def format(self, record: logging.LogRecord) -> str:
        # Of a record's extras only `facts`, since Django's hold the request and Celery's the arguments.
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._redact(record.getMessage()),
            "request_id": request_ids.current.get() or None,
            **process,
            "pid": record.process,
            **getattr(record, "facts", {}),
            "exception": self._redact(self.formatException(record.exc_info)) if record.exc_info else None,
        }
        return json.dumps({key: value for key, value in entry.items() if value is not None}, default=str)


def _fit_to_write(record: logging.LogRecord) -> bool:
    """Libraries' debugging has headers, cookies and tasks' arguments in it."""
    return record.levelno >= logging.INFO or record.name.partition(".")[0] in OURS


def described(form: str, level: str) -> dict[str, Any]:
    """For `settings.LOGGING`."""
    if (formatter := {"line": Line, "json": Json}.get(form)) is None:
        raise ImproperlyConfigured("MOORAGE_LOG_FORMAT must be line or json")
    if level.upper() not in logging.getLevelNamesMapping():
        raise ImproperlyConfigured("MOORAGE_LOG_LEVEL must be DEBUG, INFO, WARNING, ERROR or CRITICAL")
    stderr = {"class": "logging.StreamHandler", "formatter": "chosen", "filters": [_fit_to_write]}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"chosen": {"()": formatter}},
        "handlers": {"stderr": stderr},
        "root": {"handlers": ["stderr"], "level": level.upper()},
        # These two log whole addresses. The web process logs its requests itself, without their queries.
        "loggers": {"uvicorn.access": {"level": "WARNING"}, "httpx": {"level": "WARNING"}},
    }
