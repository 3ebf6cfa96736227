import json
import sys

import pytest

from portal import site_workers
from portal.site_workers import SiteWorkers
from tests.support.waiting import until

ACCESS = json.dumps({"partitions_file": "/etc/slurm/moorage/partitions.conf", "work_root": "/work"})


@pytest.fixture
def workers(tmp_path):
    said = []
    keeper = SiteWorkers(
        tmp_path, said.append, lambda name: [sys.executable, "-c", "import signal; signal.pause()"]
    )
    keeper.said = said
    yield keeper
    keeper.stop()


def test_a_cluster_has_a_worker_for_as_long_as_it_has_an_access_file(workers, tmp_path):
    (tmp_path / "hq.json").write_text(ACCESS)
    workers.look()
    hq = workers.running["hq"]
    (tmp_path / "annex.json").write_text(ACCESS)
    workers.look()
    assert workers.running == {"hq": hq, "annex": workers.running["annex"]}

    (tmp_path / "hq.json").unlink()
    workers.look()
    assert list(workers.running) == ["annex"]
    assert hq.wait(30)


def test_a_worker_that_dies_is_started_again_after_a_rest(workers, tmp_path, monkeypatch):
    monkeypatch.setattr(site_workers, "REST_SECONDS", 3600)
    (tmp_path / "hq.json").write_text(ACCESS)
    workers.look()
    first = workers.running["hq"]
    first.kill()
    first.wait()
    workers.look()
    assert (workers.running, workers.said) == ({}, ["The site worker of hq ended with status -9."])

    monkeypatch.setattr(site_workers, "REST_SECONDS", 0)
    until(lambda: workers.look() or workers.running, "a second worker")
    assert workers.running["hq"].pid != first.pid


def test_a_file_that_is_no_access_file_is_named_once_and_harms_no_other(workers, tmp_path):
    (tmp_path / "hq.json").write_text(ACCESS)
    (tmp_path / "notes.json").write_text("[]")
    workers.look()
    workers.look()
    assert list(workers.running) == ["hq"]
    assert workers.said == [f"{tmp_path}/notes.json is not an access file: it must hold one JSON object"]
