import fcntl
import json
import os
import subprocess

import pytest

from inference.runner import status
from portal.sandbox import convert, downloads
from portal.sandbox.errors import SandboxError
from portal.sandbox.fetcher import Fetcher
from portal.sandbox.slurm_conf import ClusterConf
from tests.inference.runner.fake_hub import FakeHub
from tests.inference.runner.jobs import Node, model_plan
from tests.support.waiting import until


@pytest.fixture
def hub():
    with FakeHub() as hub:
        yield hub


@pytest.fixture
def fetcher(tmp_path, monkeypatch, hub):
    """Of a sandbox with one cluster, while another sandbox is installing llama.cpp."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    fetcher = Fetcher(tmp_path, [ClusterConf("hq", (), tmp_path / "hq", 0, 0, tmp_path, ())])
    fetcher.write_programs()
    downloads.cache_folder().mkdir(parents=True)
    with (downloads.cache_folder() / "llama.cpp.lock").open("w") as fetcher.other_sandbox:
        fcntl.flock(fetcher.other_sandbox, fcntl.LOCK_EX)
        fetcher.start()
        yield fetcher
        fetcher.stop(kill=True)


def test_a_replica_waits_for_the_download_and_fetches_nothing_itself(fetcher, hub, tmp_path):
    hub.repositories[downloads.MODEL] = {"model.gguf": b"GGUF"}
    node, [conf] = Node(tmp_path), fetcher.clusters
    path = f"{conf.bin}:{node.environment['PATH']}"
    job = node.run(
        model_plan(downloads.MODEL), PATH=path, MOORAGE_WEIGHTS_DIR=conf.work_root, HF_ENDPOINT=hub.url
    )
    try:
        job.reach(status.FETCHING, "Waiting for another download")
        assert fetcher.progress().state == "fetching"
        downloads.server_path().symlink_to(node.bin / "llama-server")
        fetcher.other_sandbox.close()
        assert job.reach(status.READY).cache == ((downloads.ENTRY, 4),)
    finally:
        job.stop()
    until(lambda: not fetcher.is_running(), "the fetcher to end")
    assert fetcher.progress().state == "ready"

    fetcher.start()
    assert fetcher.progress().state == "ready"
    assert hub.downloads() == ["model.gguf"]


def test_when_the_download_is_cut_short_a_job_is_told_why_it_has_no_engine(fetcher):
    command = [fetcher.clusters[0].bin / "llama-server"]
    with subprocess.Popen(command, env={"PATH": os.defpath}, stderr=subprocess.PIPE, text=True) as server:
        fetcher.stop(kill=True)
        assert "was cut short. Run `moorage sandbox up`" in server.stderr.read()
    assert server.returncode == 1
    assert fetcher.progress().state == "failed"


def test_the_converter_refuses_a_model_that_it_would_get_wrong(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(SandboxError, match="can't convert a model of type 'bert'"):
        convert.convert(tmp_path, tmp_path / "model.gguf")
