import contextvars
import json
import logging
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured

from portal.operations import logs
from tenants import request_ids

SECRET = "Zx9-_" + "q" * 38


def record(message, *arguments, name="portal.test", level=logging.ERROR, error=None, **extra):
    made = logging.LogRecord(name, level, __file__, 1, message, arguments, error)
    made.__dict__.update(extra)
    return made


def test_a_record_is_one_line_of_json_with_its_requests_id():
    def write():
        request_ids.current.set("req_1")
        try:
            raise ValueError("two\nlines")
        except ValueError:
            made = record(
                "a\n%s \udc80", "b", error=sys.exc_info(), facts={"ms": 3}, data={"args": "private"}
            )
        return logs.Json().format(made), logs.Line().format(made)

    line, plain = contextvars.copy_context().run(write)
    entry = json.loads(line)
    assert (entry["message"], entry["request_id"], entry["ms"]) == ("a\nb \udc80", "req_1", 3)
    assert entry["exception"].endswith("ValueError: two\nlines")
    assert ("\n" in line, "private" in line, "[req_1]" in plain) == (False, False, True)


@pytest.mark.parametrize("formatter", [logs.Json, logs.Line])
@pytest.mark.parametrize(
    "text",
    [
        "token mg_{} and key mk_{}",
        "Authorization: Bearer {}",
        "Cannot connect to redis://:{}@host:6379/0",
        "postgres://moorage:a@{}@host/db",
        "redis+sentinel://a:1,b:2/name?sentinel_password={}",
        "Not Found: /accounts/invitation/{}/",
        "Forbidden: /accounts/password/reset/key/1-{}/",
        "GET /callback/?state={}&code={}",
    ],
)
def test_secrets_are_hidden_in_messages_and_exceptions(formatter, text):
    text = text.replace("{}", SECRET)
    written = formatter().format(record("%s", text, error=(OSError, OSError(text), None)))
    assert (SECRET in written, logs.HIDDEN in written) == (False, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SECRET_KEY", SECRET),
        ("SECRET_KEY_FALLBACKS", f"old,{SECRET}"),
        ("ENGINE_KEY_A", SECRET),
        ("METRICS_TOKEN", SECRET),
        ("EMAIL_URL", f"smtp://user:{SECRET}@host"),
    ],
)
def test_the_processes_own_secrets_are_hidden_wherever_they_turn_up(monkeypatch, name, value):
    monkeypatch.setenv(f"MOORAGE_{name}", value)
    assert logs.Redaction()(f"an old {SECRET}!") == "an old [hidden]!"


def test_ordinary_words_stay():
    text = "hq at https://gpus.example:8443/api/v1/workloads/?limit=5 refused ada@acme.example: mg_short"
    assert logs.Redaction()(text) == text


def test_libraries_debugging_is_left_out():
    (fit,) = logs.described("json", "debug")["handlers"]["stderr"]["filters"]
    assert not fit(record("cookie", name="uvicorn.error", level=logging.DEBUG))
    assert fit(record("ours", level=logging.DEBUG))


@pytest.mark.parametrize(("form", "level", "named"), [("xml", "INFO", "FORMAT"), ("json", "LOUD", "LEVEL")])
def test_a_wrong_setting_is_named(form, level, named):
    with pytest.raises(ImproperlyConfigured, match=f"MOORAGE_LOG_{named}"):
        logs.described(form, level)


@pytest.mark.parametrize("given", [b"", b"a b", b"a\n", b"x" * 101, "é".encode()])
def test_a_malformed_request_id_is_not_taken(given):
    assert request_ids.offered([(b"x-request-id", given)]) == ""
