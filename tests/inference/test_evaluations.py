import json
import os
import subprocess
import sys

import pytest

from inference.actions.budgets import set_budget
from inference.actions.endpoints import create_model
from inference.actions.evaluations import submit_evaluation
from inference.reading.directory import read_grants
from inference.runner.prompts import read_prompts
from scheduling.secrets import workload_secret
from scheduling.submission import Submission
from tenants.errors import Forbidden, NotFound, Refused
from tests.support.engine import running_engine
from tests.support.gateway import running_gateway

LINES = [
    {"id": "a", "prompt": "Où est\u2028Paris ?", "expected": "HI"},
    {"messages": [{"role": "user", "content": "b"}], "expected": "no", "temperature": 0},
    "c",
    {"custom_id": "d", "url": "/v1/completions", "body": {"model": "ignored", "prompt": "d"}},
    {"prompt": "e", "script": {"status": 400, "body": {"error": "Too long"}}},
]
FILE = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in LINES)


@pytest.mark.parametrize(
    "data",
    [
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("\n", "\r").encode(),
        FILE.rstrip().encode(),
        f"{FILE}\n  \n".encode(),
    ],
    ids=range(5),
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert list(read_prompts(data, False)) == list(read_prompts(FILE.encode(), False))
    assert [prompt.id for prompt in read_prompts(data, False)] == ["a", None, None, "d", None]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"prompts": b'"a"\n\n{"prompt": "b"'}, "Line 3: this is not JSON"),
        ({"prompts": b'[{"prompt": "a"}]'}, "Line 1: it must be an object"),
        ({"prompts": b'{"question": "a"}'}, 'Line 1: it needs a "prompt"'),
        ({"prompts": b'"a"\n"\xe9"'}, "Line 2: this is not UTF-8"),
        ({"prompts": b"\n"}, "has no prompts"),
        ({"prompts": b'"%b"' % os.urandom(800_000).hex().encode()}, "too large"),
        ({"path": "/etc/passwd"}, "one of the project's volumes"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_its_line(world, unscoped, fields, message):
    acme = world.customer("acme")
    create_model(world.staff, "chat", url="http://engine.invalid/v1")
    with pytest.raises(Refused, match=message):
        submit_evaluation(acme.member, acme.project, "chat", **fields)


def test_an_evaluation_needs_a_role_and_a_model_that_its_tenant_may_use(world, unscoped):
    acme = world.customer("acme")
    hidden = create_model(world.staff, "hidden", url="http://engine.invalid/v1", tenants=[])
    with pytest.raises(NotFound):
        submit_evaluation(acme.member, acme.project, hidden, prompts=b'"a"')
    with pytest.raises(Forbidden):
        submit_evaluation(acme.viewer, acme.project, "hidden", prompts=b'"a"')


def test_its_job_runs_behind_all_others_and_goes_on_where_it_stopped(committed, world, unscoped, tmp_path):
    acme = world.customer("acme")
    with running_engine() as engine, running_gateway() as url:
        create_model(world.staff, "chat", url=engine.url)
        workload = submit_evaluation(acme.member, acme.project, "chat", prompts=FILE.encode(), max_tokens=2)
        (grant,) = read_grants().values()
        assert (workload.tier, workload.gpus, grant.background) == ("reclaimable", 0, True)
        assert grant.only_models == {"chat"}

        (script := tmp_path / "job").write_text(Submission(**workload.submission).spec().script)
        given = {"OPENAI_BASE_URL": url, "MOORAGE_SECRET": workload_secret(workload.pk)}

        def run():
            environment = given | {"MOORAGE_STATE_DIR": str(tmp_path)}
            return subprocess.run(
                [sys.executable, "-IS", script], env=environment, capture_output=True, text=True
            )

        (tmp_path / "results.jsonl").write_text('{"line": 3, "output": "earlier"}\n{"line": 1, "outp')
        done = run()
        assert (done.returncode, done.stderr, len(engine.requests)) == (0, "", 4)
        *results, last = map(json.loads, done.stdout.splitlines())
        assert {r["line"]: (r.get("output") or r["error"], r.get("correct")) for r in results} == {
            1: ("hi hi ", True),
            2: ("hi hi ", False),
            3: ("earlier", None),
            4: ("hi hi ", None),
            5: ("Too long", None),
        }
        assert [last["summary"][name] for name in ("answered", "failed", "correct", "tokens")] == [
            4,
            1,
            1,
            27,
        ]
        assert list(map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())) == results

        (tmp_path / "results.jsonl").unlink()
        set_budget(world.staff, acme.project, "day", 0)
        engine.script = {"pause": 0.2}
        done = run()
        assert (done.returncode, "token budget" in done.stderr) == (1, True)
