import os
import signal
from pathlib import Path

import pytest

from inference.runner import status
from tests.inference.runner.fake_hub import FakeHub
from tests.inference.runner.jobs import model_plan

MB = 1_000_000
TENSORS = os.urandom(4 * MB)
WANTED = {
    "config.json": b"{}",
    "model.safetensors": TENSORS,
    "tokenizer.json": b"[]",
    "1_Pooling/config.json": b"",
}
UNWANTED = ["modeling.py", "pytorch_model.bin", "onnx/model.safetensors", "../../out.json", "/tmp/out.json"]
CONVERT = 'echo >> ../conversions; cat "$1/config.json" > "$3"'


def loaded(job):
    argv = job.starts[0]["argv"]
    return Path(argv[1])


def cached(job):
    return {name.rpartition("-")[0]: size for name, size in job.status.cache}


@pytest.fixture(autouse=True)
def repository(hub):
    hub.repositories["acme/tiny"] = WANTED | dict.fromkeys(UNWANTED, b"unwanted")


def test_two_replicas_share_one_download_of_what_is_needed_and_a_third_needs_no_hub(node, hub):
    plan = model_plan("acme/tiny", engine="vllm")
    hub.mishaps["model.safetensors"] = ["stall"]
    first = node.run(plan)
    first.reach(status.FETCHING, "Fetching weights: 26% of 4 MB")
    assert next(first.watch()) == "starting"
    second = node.run(plan)
    second.reach(status.FETCHING, "Waiting for another download")
    hub.go_on.set()
    assert (
        first.reach(status.READY).cache
        == second.reach(status.READY).cache
        == ((plan.weights.name, 4 * MB + 4),)
    )
    assert hub.downloads() == sorted(WANTED)
    folder = loaded(first)
    assert {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()} == WANTED

    hub.requests.clear()
    assert loaded(node.serve(plan)) == folder
    assert hub.requests == []
    (folder / "config.json").unlink()
    node.serve(plan)
    assert hub.downloads() == ["config.json"]


def test_a_download_survives_a_stopped_job_a_cut_a_busy_hub_and_spoilt_bytes(node, hub):
    plan = model_plan("acme/tiny", engine="vllm")
    hub.mishaps = {"model.safetensors": ["stall", "cut", "busy"], "config.json": ["spoil"]}
    stopped = node.run(plan)
    stopped.reach(status.FETCHING, "26%")
    stopped.process.send_signal(signal.SIGUSR1)
    assert stopped.process.wait(30) == 0

    folder = loaded(node.serve(plan))
    assert all((folder / name).read_bytes() == data for name, data in WANTED.items())
    ranges = [headers["Range"] for path, headers in hub.requests if path.endswith(".safetensors")]
    assert ranges == [None, "bytes=1048576-", "bytes=2524288-", "bytes=2524288-"]


def test_the_token_follows_a_redirect_only_within_the_hub(node, hub):
    with FakeHub() as storage:
        hub.token, hub.storage, storage.repositories = "hf_secret", storage, hub.repositories
        plan = model_plan("acme/tiny", engine="vllm")
        refusal = node.run(plan).failure()
        assert "401" in refusal
        assert "HF_TOKEN" in refusal
        node.serve(plan, HF_TOKEN="hf_secret")
    assert storage.downloads() == sorted(WANTED)
    assert not any("Authorization" in headers for _, headers in storage.requests)


def test_weights_that_cannot_be_had_fail_with_the_reason(node, hub):
    hub.mishaps["model.safetensors"] = ["stall"]
    hub.repositories["acme/spoilt"] = {"a.gguf": b"GGUF"}
    hub.mishaps["a.gguf"] = ["spoil"] * 9
    expected = {
        "doesn't match its size or checksum": model_plan("acme/spoilt"),
        "wasn't ready within 2 seconds": model_plan("acme/tiny", engine="vllm", start_seconds=2),
        "The hub answers 404 for acme/tiny at v2": model_plan("acme/tiny", revision="v2"),
        "no convert_hf_to_gguf.py on the job's PATH": model_plan("acme/tiny"),
        "can't be read on the cluster": model_plan(node.folder / "absent"),
    }
    for reason, job in [(reason, node.run(plan)) for reason, plan in expected.items()]:
        assert reason in job.failure()
        assert not job.status.cache


def test_a_repository_or_a_folder_is_converted_once_for_llama_cpp(node, hub):
    node.install("convert_hf_to_gguf.py", 'echo half > "$3"; echo "ValueError: unknown type"; exit 1')
    assert node.run(model_plan("acme/tiny")).failure().endswith("status 1: ValueError: unknown type")
    node.install("convert_hf_to_gguf.py", CONVERT)
    jobs = [node.serve(model_plan("acme/tiny")) for _ in range(2)]
    assert [loaded(job).read_text() for job in jobs] == ["{}", "{}"]
    assert cached(jobs[1]) == {"acme-tiny": 2}
    assert hub.downloads() == sorted(WANTED)

    (node.model / "tiny.gguf").rename(node.model / "model.safetensors")
    for config in ("old", "old", "newer"):
        if config != "old" or not (node.model / "config.json").exists():
            (node.model / "config.json").write_text(config)
        assert loaded(node.serve()).read_text() == config
    assert (node.folder / "conversions").read_text().count("\n") == 3


def test_the_cache_evicts_the_least_used_spares_what_is_in_use_and_refuses_what_cannot_fit(node, hub):
    hub.repositories |= {f"acme/{name}": {"m.gguf": bytes(MB)} for name in "abcd"}
    hub.repositories["acme/huge"] = {"m.gguf": bytes(3 * MB)}
    node.environment["MOORAGE_WEIGHTS_GB"] = "0.0025"
    for name in "aab":
        node.serve(model_plan(f"acme/{name}")).stop()
    assert cached(node.serve(model_plan("acme/c"))) == {"acme-a": MB, "acme-c": MB}
    assert cached(node.serve(model_plan("acme/d"))) == {"acme-c": MB, "acme-d": MB}
    assert "weights_gb is 500 kB too small" in node.run(model_plan("acme/a")).failure()
    assert "need 3 MB, but the cluster's cache holds 2 MB" in node.run(model_plan("acme/huge")).failure()
    assert len(list((node.folder / "weights").rglob("*.gguf"))) == 2
