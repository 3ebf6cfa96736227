"""The real llama.cpp and SmolLM2, as the sandbox fetches them."""

import json
import re
import subprocess

import pytest

from inference import engines
from portal.sandbox import downloads
from tests.inference.runner.jobs import model_plan

QUESTION = "What is the capital of France?"


@pytest.fixture
def fetched(monkeypatch, settings):
    monkeypatch.setenv("HF_ENDPOINT", settings.REAL_HUB)
    return downloads.fetch()


@pytest.fixture
def model(node, fetched):
    node.install("llama-server", f'exec "{fetched.server}" "$@"')
    node.environment["SLURM_CPUS_ON_NODE"] = "1"  # on a busy machine, more threads are slower
    return fetched.model.parent


def post(job, path, **body):
    response = job.request("POST", path, json.dumps(body))
    return response.status, response.read().decode()


def events(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


def test_every_flag_is_one_that_llama_server_lists(fetched):
    listing = subprocess.check_output([fetched.server, "--help"], text=True)
    listed = set(re.findall(r"(?:^|, +)(--?[a-z][\w-]*)", listing, re.MULTILINE))
    for task in ("generate", "embed"):
        plan = model_plan("a/b", task=task)
        assert {word for word in (*plan.command, *plan.arguments) if word.startswith("-")} <= listed
    assert set(engines.OWNED["llama.cpp"].split()) <= listed


def test_smollm2_names_the_capital_of_france_through_the_relay_and_logs_no_prompt(node, model):
    job = node.serve(model_plan(model))
    options = {"model": "tiny", "temperature": 0, "stream": True}
    messages = [{"role": "user", "content": QUESTION}]
    usage = {"include_usage": True}
    _, text = post(
        job, "/v1/chat/completions", messages=messages, max_tokens=10, stream_options=usage, **options
    )
    *chunks, last = events(text)
    assert "Paris" in "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    assert (last["model"], last["choices"]) == ("tiny", [])
    assert 0 < last["usage"]["completion_tokens"] <= 10

    _, text = post(job, "/v1/responses", input=QUESTION, max_output_tokens=3, **options)
    assert events(text)[-1]["response"]["usage"]["output_tokens"] == 3
    code, text = post(job, "/v1/completions", prompt="France " * 300)
    assert (code, json.loads(text)["error"]["n_ctx"]) == (400, 256)
    assert "France" in post(job, "/v1/chat/completions", messages=[{"content": "France, with no role"}])[1]
    assert job.request("POST", "/v1/completions", "{}", headers={}).status == 401
    assert job.request("GET", "/slots").status == 501
    assert job.stop() == 0
    assert "France" not in job.log


def test_an_embedding_model_takes_an_input_as_long_as_its_context(node, model):
    job = node.serve(model_plan(model, task="embed", context=1024, arguments=["--pooling", "mean"]))
    code, text = post(job, "/v1/embeddings", input=["one", " two" * 520])
    assert code == 200, text
    assert [len(row["embedding"]) for row in json.loads(text)["data"]] == [576, 576]
    assert json.loads(text)["usage"]["prompt_tokens"] == 521
