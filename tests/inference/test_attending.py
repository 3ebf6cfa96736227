"""The site worker, with a status file that its tenant may have written."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from federation.models import Volume
from federation.slurm.access import Access
from federation.slurm.driver import Slurm
from federation.slurm.shell import LocalShell
from inference.actions.endpoints import create_model
from inference.actions.scaling import scale
from inference.models import CachedWeights
from inference.runner import proof
from inference.runner.relay import Relay
from inference.site import attending, folders
from scheduling.secrets import workload_secret
from tests.support import configs, rows
from tests.support.serving import live

ACCESS = Access(partitions_file="/nonexistent", work_root="/nonexistent", shared_user="me")


class Loopback(Slurm):
    """Reads files through the real wrapper, and has every node at 127.0.0.1."""

    def node_address(self, name):
        return "127.0.0.1"


@pytest.mark.parametrize("change", [{"tunnel_host": "10.0.0.1"}, {"weights_gb": 0}])
def test_an_access_file_that_could_not_serve_is_refused(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        replace(ACCESS, **change)


def test_a_replica_is_routed_to_only_where_it_proves_itself(world, unscoped, tmp_path, monkeypatch):
    monkeypatch.setattr(
        attending, "connect", lambda c: Loopback(c.name, ACCESS, LocalShell(ACCESS), timeout=30)
    )
    acme = world.customer("acme")
    hq = Volume.objects.create(name="data", kind="nfs", path=str(tmp_path), public=True).clusters
    hq.add(hq.model.objects.get(name="hq"))
    cluster = hq.get()
    folder = {"project": acme.project, "source": str(tmp_path), "serving": "always-on"}
    missing = create_model(acme.admin, "missing", **folder | {"source": f"{tmp_path}/none"})
    model = create_model(acme.admin, "own", **folder)
    (tmp_path / "config.json").write_text(json.dumps(configs.SMOLLM2))
    attending.look(cluster)
    scale()
    missing.refresh_from_db()
    assert (missing.state, f"There is no {tmp_path}/none/config.json" in missing.reason) == ("failing", True)
    workload = rows.run(live(model)[0].workload, ago=timedelta())
    assert workload.demands["volumes"] == ["data"]
    workload.attempts.update(directory=str(tmp_path), nodes=["node"])

    def after(port):
        said = {"port": port, "phase": "ready", "detail": "Ready", "cache": [["org-small", 7]], "host": "x"}
        (tmp_path / "replica.json").write_text(json.dumps(said))
        attending.look(cluster)
        (replica,) = live(model)
        return replica.state, replica.host, replica.port

    neighbour, own = Relay("another's secret", "127.0.0.1"), Relay(workload_secret(workload.pk), "127.0.0.1")
    neighbour.say(proof.READY)
    assert after("80") == after(neighbour.port) == ("starting", "", None)
    assert after(own.port) == ("starting", "127.0.0.1", own.port)
    own.say(proof.READY)
    assert after(own.port) == after(neighbour.port) == ("ready", "127.0.0.1", own.port)
    assert list(CachedWeights.objects.values_list("user", "name")) == [(acme.admin.user.pk, "org-small")]

    own.say(proof.UNWELL)
    after(own.port)
    assert live(model)[0].unwell_at is not None
    own.say(proof.DRAINING)
    assert after(own.port)[0] == "draining"
    scale()
    assert [replica.state for replica in live(model)] == ["draining", "pending"]


def test_one_folder_that_cannot_be_understood_stops_no_other(world, unscoped, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps(configs.SMOLLM2))
    odd, sound = (create_model(world.staff, name, source=str(tmp_path), cluster="hq") for name in ("a", "b"))
    read = folders._read
    monkeypatch.setattr(folders, "_read", lambda slurm, model: 1 / 0 if model == odd else read(slurm, model))
    folders.inspect_folders(odd.cluster, Loopback("hq", ACCESS, LocalShell(ACCESS), timeout=30))
    for model in (odd, sound):
        model.refresh_from_db()
    assert ("can't be understood" in odd.failure, sound.uninspected) == (True, False)
