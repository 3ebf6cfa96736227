import argparse

import pytest

from inference import engines
from inference.runner import plan as plans
from tests.inference.runner.jobs import model_plan


def vllm_serve():
    """The flags that Moorage gives, as vLLM 0.35.0 declares them in engine/arg_utils.py and
    entrypoints/common/cli_args.py. Its documentation has them under `vllm serve`."""
    parser = argparse.ArgumentParser(prog="vllm serve", allow_abbrev=False)
    parser.add_argument("model_tag")
    parser.add_argument("--uds")
    parser.add_argument("--served-model-name", nargs="+")
    for name in ("--max-model-len", "--max-num-seqs", "--tensor-parallel-size"):
        parser.add_argument(name, type=int)
    parser.add_argument("--gpu-memory-utilization", type=float)
    parser.add_argument("--runner", choices=["auto", "draft", "generate", "pooling"], default="auto")
    parser.add_argument("--enable-log-requests", action=argparse.BooleanOptionalAction)
    parser.add_argument("--disable-uvicorn-access-log", action="store_true")
    return parser


@pytest.mark.parametrize(("task", "runner"), [("generate", "auto"), ("embed", "pooling")])
def test_vllm_gets_only_documented_flags(task, runner):
    plan = model_plan("acme/big", engine="vllm", task=task, context=32768, concurrency=64, gpus=4)
    assert plan.command[:2] == ("vllm", "serve")
    assert vars(vllm_serve().parse_args([*plan.command[2:], *plan.arguments])) == {
        "model_tag": plans.WEIGHTS,
        "uds": plans.SOCKET,
        "served_model_name": ["tiny"],
        "max_model_len": 32768,
        "max_num_seqs": 64,
        "tensor_parallel_size": 4,
        "gpu_memory_utilization": 0.9,
        "runner": runner,
        "enable_log_requests": False,
        "disable_uvicorn_access_log": True,
    }


def test_llama_cpp_gets_a_whole_context_for_each_slot_and_peoples_arguments_last():
    plan = model_plan("acme/tiny", context=1000, concurrency=8, arguments=["--cache-ram", "0"])
    assert "--ctx-size 8000 --parallel 8" in " ".join(plan.arguments)
    assert plan.arguments[-2:] == ("--cache-ram", "0")
    assert plans.from_json(plan.as_json()) == plan


def test_weights_that_differ_have_different_names():
    usual = {"engine": "vllm", "source": "a/b-c", "revision": "", "file": ""}
    changes = [{}, {"engine": "llama.cpp"}, {"source": "a-b/c"}, {"revision": "v2"}, {"file": "q4.gguf"}]
    assert len({engines.weights_name(**usual | change) for change in changes}) == len(changes)
    assert engines.weights_name(**usual | {"revision": "main"}) == engines.weights_name(**usual)
    assert engines.weights_name(**usual | {"source": "/data/model"}) == ""


@pytest.mark.parametrize(
    ("engine", "arguments", "reason"),
    [
        ("llama.cpp", "--seed 1", "a list of strings"),
        ("llama.cpp", ["--seed", 1], "a list of strings"),
        ("llama.cpp", ["--seed", "1\0"], "NUL"),
        ("llama.cpp", ["--mlock"] * 101, "at most 100"),
        ("llama.cpp", ["--mlock", "--host", "0.0.0.0"], "Moorage decides --host"),
        ("llama.cpp", ["--ctx_size", "9"], "Moorage decides --ctx-size"),
        ("llama.cpp", ["-v"], "prompts could be logged"),
        ("llama.cpp", ["--tools", "all"], "Only staff"),
        ("vllm", ["another-name"], "Begin the arguments with a flag"),
        ("vllm", ["--api-key=mine"], "Moorage decides --api-key"),
        ("vllm", ["--max_model_l", "9"], "Moorage decides --max-model-len"),
        ("vllm", ["--config", "flags.yaml"], "Moorage decides --config"),
        ("vllm", ["--enable-log-req"], "prompts could be logged"),
        ("vllm", ["--trust_remote_code"], "Only staff"),
    ],
)
def test_an_argument_that_would_undo_a_promise_is_refused(engine, arguments, reason):
    with pytest.raises(ValueError, match=reason):
        engines.check_arguments(engine, arguments, private=True)


@pytest.mark.parametrize(
    ("engine", "arguments", "private"),
    [
        ("llama.cpp", ["--top-k", "-1", "--model-draft", "/data/d.gguf", "-ctk", "q8_0"], True),
        ("vllm", ["--enable-auto-tool-choice", "--tool-call-parser=hermes", "--config-format", "hf"], True),
        ("vllm", ["--trust-remote-code"], False),
    ],
)
def test_other_arguments_reach_the_command_line(engine, arguments, private):
    engines.check_arguments(engine, arguments, private=private)
    assert (
        list(model_plan("a/b", engine=engine, arguments=arguments).arguments[-len(arguments) :]) == arguments
    )
