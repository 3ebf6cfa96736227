"""Inputs that are small to send and huge to hold."""

import io
import json
import sys
import zipfile
from zoneinfo import ZoneInfo

import httpx
import pytest
from rest_framework.exceptions import ParseError

from billing.history import frames
from billing.history.jobs import Options, Reader
from federation.kubernetes import client, errors
from federation.kubernetes.kubeconfig import Kubeconfig
from federation.slurm import shell
from federation.slurm.errors import Unreachable, Unreadable
from federation.slurm.read.nodes import read_nodes
from tenants.api.parsing import BoundedJson
from tenants.document import read_document
from tenants.refusal import Refused
from tests.support.fuzzing import samples
from tests.support.waiting import PATIENCE_SECONDS


def parsed(text, charset="utf-8"):
    return BoundedJson().parse(io.BytesIO(text.encode()), parser_context={"encoding": charset})


def test_json_is_bounded_by_its_shape_and_not_by_what_its_strings_hold():
    assert parsed("[" * 100 + "]" * 100)
    script = '[{,"\\' * 1_100_000
    assert parsed(json.dumps({"script": script})) == {"script": script}
    for text, charset, words in (
        ('["]]]",' * 101, "utf-8", "nested too deeply"),
        ("[" + "[]," * 500_000 + "0]", "utf-8", "over 1,000,000 values"),
        ('"' + '\\"' * 500_000, "utf-8", "JSON parse error"),
        ("{}", "zlib", "Send UTF-8"),
    ):
        with pytest.raises(ParseError, match=words):
            parsed(text, charset)


YAML_BOMBS = {
    "a wide loop": "a: &a [" + "*a," * 5000 + "]",
    "a long text, often": f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1001}]",
    "a chain of merges": "a0: &a0 {b: 1}\n"
    + "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(200)),
    "a loop through a key": "&a {*a : 1}",
}


@pytest.mark.parametrize("bomb", YAML_BOMBS)
def test_yaml_aliases_stand_for_only_so_much(bomb):
    with pytest.raises(Refused, match="aliases make the file too large"):
        read_document(YAML_BOMBS[bomb].encode())


def test_a_workbook_of_history_is_bounded_as_it_would_be_unpacked(monkeypatch):
    def read(data):
        return list(Reader(io.BytesIO(data), Options(ZoneInfo("UTC"))))

    book = samples.workbook(samples.SACCT, "|")
    monkeypatch.setattr(frames, "MOST_OTHER_BYTES", 1_000_000)
    assert len(read(book)) == 2
    with zipfile.ZipFile(swollen := io.BytesIO(book), "a", zipfile.ZIP_DEFLATED) as parts:
        parts.writestr("xl/more.xml", bytes(1_000_000))
    with pytest.raises(Refused, match="too large once it is unpacked"):
        read(swollen.getvalue())
    monkeypatch.setattr(frames, "MOST_SHEET_ROWS", 3)
    with pytest.raises(Refused, match="not a workbook that can be read"):
        read(book)


def test_a_range_of_gpus_is_not_counted_out_for_ever():
    with pytest.raises(Unreadable, match="more GPUs than a node can have"):
        read_nodes(samples.NODES.replace("IDX:0,2-2", "IDX:0-999999999999"))


def python(code, stdin=""):
    return shell.run_process([sys.executable, "-IS", "-c", code], {}, stdin, PATIENCE_SECONDS)


def test_a_command_that_never_stops_talking_is_stopped(monkeypatch):
    monkeypatch.setattr(shell, "MOST_BYTES", 4 << 20)
    echo = "import sys\nfor line in sys.stdin: print(end=line); print(end=line, file=sys.stderr)"
    lines = "a line\n" * 50_000  # more than a pipe holds, both ways at once
    assert python(echo, lines) == shell.Reply(0, lines, lines)
    assert python("raise SystemExit(3)", lines) == shell.Reply(3, "", "")
    with pytest.raises(Unreachable, match="said over 4 MiB"):
        python("while True: print('a' * 10000)")


def test_an_answer_from_kubernetes_that_never_ends_is_cut_off(monkeypatch):
    monkeypatch.setattr(client, "MOST_BYTES", 1 << 20)
    endless = httpx.MockTransport(lambda _: httpx.Response(200, content=iter(lambda: bytes(1000), None)))
    monkeypatch.setattr(httpx.Client, "_transport_for_url", lambda *_: endless)
    config = Kubeconfig(server="https://kubernetes.invalid", authority="", token="a", certificate="")
    with client.Kubernetes(config) as api, pytest.raises(errors.Unreachable, match="said over 1 MiB"):
        api.call("GET", "/api/v1/nodes")
