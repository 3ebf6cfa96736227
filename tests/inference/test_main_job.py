"""The whole product: the openai client, a real model that isn't running yet, and real Slurm."""

import json

import httpx
import openai
import pytest

from tests.support.waiting import until

SITE = """
tenants:
  - slug: serve
    contracts: [{reference: S, starts: 2020-01-01, ends: 2090-01-01, currency: EUR, reserved: {a40: 8}}]
    projects: [{slug: main, members: {admin@serve.example: admin}, token_budgets: {day: 100000}}]
models:
  - {name: smollm2, gpu_model: a40, max_replicas: 1, cost: {input: 1, output: 3}}
"""
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
AGENT = 'echo "$OPENAI_API_KEY" > key; exec python3 -m http.server --bind "$HOST" "$PORT"'


@pytest.fixture(scope="module")
def token(sandbox):
    sandbox.json("apply", "-", "--wait", stdin=SITE)
    return sandbox.token("admin@serve.example", "serve")


@pytest.fixture(scope="module")
def key(sandbox, token):
    return sandbox.json("key", "create", "--project", "main", token=token)["key"]


def test_a_model_loads_on_request_is_charged_gives_way_to_training_and_unloads(sandbox, token, key):
    client = openai.OpenAI(base_url=sandbox.info["gateway_url"], api_key=key, max_retries=0)

    def on_the_a40s():
        return sandbox.slurm("campus", "squeue", "-h", "-t", "R", "-p", "mg_a40", "-o", "%j").split()

    def ask():
        options = {"max_tokens": 12, "temperature": 0, "stream_options": {"include_usage": True}}
        *chunks, last = client.chat.completions.create(
            model="smollm2", messages=QUESTION, stream=True, **options
        )
        assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        return last.usage

    assert (sandbox.json("model", "show", "smollm2", token=token)["state"], on_the_a40s()) == ("unloaded", [])
    usage = ask()
    assert on_the_a40s() == ["smollm2"]
    (budget,) = sandbox.json("budget", "show", token=token)
    assert budget["day"]["spent"] == usage.prompt_tokens + 3 * usage.completion_tokens

    def exported():
        rows = sandbox.json("usage", "export", "--from", "2020-01-01", "--to", "2090-01-01", token=token)
        return {(row["meter"], row["quantity"], row["model"], row["estimated"]) for row in rows}

    assert until(exported, "the ledger") == {
        ("input_tokens", usage.prompt_tokens, "smollm2", False),
        ("output_tokens", usage.completion_tokens, "smollm2", False),
    }

    wanted = "--project", "main", "--tier", "guaranteed", "--gpus", "8", "--gpu-model", "a40"
    training = sandbox.json("submit", *wanted, "--command", "sleep 600", token=token)["id"]
    sandbox.workload_when(training, "running")
    assert on_the_a40s() == ["sleep"]
    sandbox.json("workload", "cancel", training, token=token)
    ask()

    with client.responses.stream(model="smollm2", input="Hello", max_output_tokens=3) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text != ""
    with pytest.raises(openai.BadRequestError, match="role"):
        client.chat.completions.create(model="smollm2", messages=[{"content": "Hello"}])

    prompts = json.dumps({"prompt": QUESTION[0]["content"], "expected": "Paris", "temperature": 0})
    evaluate = "evaluate", "-", "--project", "main", "--model", "smollm2", "--max-tokens", "12", "--follow"
    evaluated = sandbox.run(*evaluate, token=token, stdin=prompts)
    assert json.loads(evaluated.stdout.splitlines()[-1])["summary"]["correct"] == 1, evaluated

    sandbox.json("model", "update", "smollm2", "--idle-seconds", "1")
    until(lambda: not on_the_a40s(), "the model to unload")
    until(lambda: sandbox.json("model", "show", "smollm2")["state"] == "unloaded", "the catalogue to say so")


def test_a_service_answers_at_its_url_and_holds_a_key_that_ends_with_it(sandbox, token, key):
    create = "service", "create", "agent", "--project", "main", "--command", AGENT
    service = sandbox.json(*create, token=token)

    def get(url, key):
        return httpx.get(url, headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=90)

    assert get(service["url"], "wrong").status_code == 401
    own_key, models = get(f"{service['url']}key", key).text.strip(), f"{sandbox.info['gateway_url']}/models"
    assert [model["id"] for model in get(models, own_key).json()["data"]] == ["smollm2"]
    sandbox.json("service", "retire", service["id"], token=token)
    until(lambda: get(models, own_key).status_code == 401, "its key to end")
