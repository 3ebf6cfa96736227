"""The emulated BMCs, driven by sushy, with real Slurm behind their power switches."""

import re
import subprocess
import threading
from http.client import RemoteDisconnected
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
import sushy
from click.testing import CliRunner

from portal.cli.main import main
from portal.sandbox.bmc.server import Server
from portal.sandbox.folder import Folder, State
from tests.portal.sandbox.observe import DAEMONISE, eventually, living, process_noted_in, processes_using
from tests.support.stack import slurm_cluster


@pytest.fixture(scope="module")
def cluster():
    with slurm_cluster(nodes=[("n1", "h100", 8), ("n10", "h100", 8)]) as cluster:
        cluster.conf.partitions_file.write_text("PartitionName=all Nodes=ALL Default=YES\n")
        cluster.stop(kill=True)
        cluster.start()
        subprocess.run("sacctmgr -i add user $(id -un) account=root", shell=True, env=cluster.env)
        yield cluster


@pytest.fixture(scope="module")
def url(cluster):
    with Server(0, [cluster], "secret") as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def root(url):
    root = sushy.Sushy(f"{url}/redfish/v1", auth=sushy.auth.SessionAuth("moorage", "secret"))
    yield root
    root._auth.close()


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        return response.read().decode()


def system(root, node="n1"):
    return root.get_system(f"/redfish/v1/Systems/{node}")


def metric(url, name):
    samples = re.findall(
        rf'^DCGM_FI_DEV_{name}{{.*emulated="true"}} (\d+)$', fetch(f"{url}/metrics/n1"), re.M
    )
    return list(map(int, samples))


def start_job(cluster, node, name):
    pid_file = cluster.conf.work_root / name
    script = f"{DAEMONISE.format(pid_file=pid_file)}; sleep 600"
    command = ["sbatch", "--no-requeue", "-w", node, "--gres=gpu:h100:2", "--wrap", script]
    subprocess.run(command, env=cluster.env, cwd=cluster.conf.work_root, check=True)
    return process_noted_in(pid_file)


def test_sushy_reads_a_node_and_sets_its_boot_device_and_media(root, url):
    node = system(root)
    (chassis,), (manager,) = node.chassis, node.managers
    assert root.json["Oem"] == {"Moorage": {"Emulated": True}}
    assert (node.power_state, node.status.health_rollup) == (sushy.PowerState.ON, sushy.Health.OK)
    assert [p.processor_type for p in node.processors.get_members()].count(sushy.ProcessorType.GPU) == 8
    assert (len(chassis.thermal.fans), len(chassis.power.power_supplies)) == (2, 2)
    assert root.get_update_service().firmware_inventory.get_members()[0].version == manager.firmware_version

    node.set_system_boot_options(sushy.BootSource.PXE, sushy.BootSourceOverrideEnabled.ONCE)
    (drive,) = manager.virtual_media.get_members()
    drive.insert_media(f"{url}/rescue.iso")
    drive.refresh()
    assert (system(root).boot.target, drive.inserted) == (sushy.BootSource.PXE, True)
    drive.eject_media()
    drive.refresh()
    assert drive.image is None
    with pytest.raises(HTTPError, match="401"):
        fetch(f"{url}/redfish/v1/Systems/n1")


def test_readings_follow_allocations_and_the_cap_and_a_cycle_kills_only_that_nodes_work(cluster, root, url):
    doomed, spared = start_job(cluster, "n1", "doomed"), start_job(cluster, "n10", "spared")
    eventually(lambda: metric(url, "GPU_UTIL") == [97, 96, 0, 0, 0, 0, 0, 0])
    power = system(root).chassis[0].power
    assert power.json["PowerControl"][0]["PowerConsumedWatts"] == 2232
    root._conn.patch(power.path, data={"PowerControl": [{"PowerLimit": {"LimitInWatts": 1500}}]})
    assert 600 + sum(metric(url, "POWER_USAGE")) == 1500

    memory = cluster.nodes.memory(cluster.conf.nodes[0])
    with memory.changed() as hardware:
        for kind in ("critical", "warning", "xid"):
            hardware.inject(kind, None, None)
    assert (system(root).status.health_rollup, metric(url, "XID_ERRORS")[0]) == (sushy.Health.CRITICAL, 79)
    system(root).reset_system(sushy.ResetType.POWER_CYCLE)
    eventually(lambda: memory.read().cycles == 1)

    assert living([doomed, spared]) == [spared]
    assert (system(root).status.health_rollup, metric(url, "XID_ERRORS")[0]) == (sushy.Health.WARNING, 0)
    eventually(lambda: metric(url, "GPU_UTIL") == [0] * 8)
    assert living([start_job(cluster, "n1", "afterwards")])


@pytest.mark.parametrize("nodes", [["n1"], ["n1", "n10"]])
def test_a_cluster_with_nodes_off_stops_and_starts_without_them(cluster, root, url, nodes):
    def slurmds():
        return [process for process in processes_using(cluster.conf.folder) if process.name() == "slurmd"]

    for node in nodes:
        system(root, node).reset_system(sushy.ResetType.FORCE_OFF)
    eventually(lambda: len(slurmds()) == 2 - len(nodes))
    with pytest.raises(RemoteDisconnected):
        metric(url, "GPU_UTIL")
    assert cluster.nodes.is_running()
    cluster.shut_down()
    assert not cluster.nodes.is_running()
    assert processes_using(cluster.conf.folder) == []
    cluster.start()
    assert (len(slurmds()), system(root).power_state) == (2 - len(nodes), sushy.PowerState.OFF)

    for node in nodes:
        system(root, node).reset_system(sushy.ResetType.ON)
    eventually(lambda: len(cluster.nodes.powered()) == 2)
    assert cluster.nodes.is_running()
    assert cluster.nodes.is_ready()


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("hq-h100-1 xid --gpu 3 --code 31", 0, "hq-h100-1 is on. Its faults: xid on GPU 3"),
        ("hq-h100-1 clear", 0, "Its faults: none"),
        ("hq-h100-9 hot", 1, "has no node 'hq-h100-9'"),
        ("hq-h100-1 critical --gpu 1", 1, "--gpu goes only with"),
        ("hq-h100-1 ecc --code 1", 1, "--code goes only with xid"),
    ],
)
def test_the_fault_command_says_what_a_node_has_or_what_was_wrong(tmp_path, arguments, code, said):
    Folder(tmp_path).write(State())
    done = CliRunner().invoke(main, ["sandbox", "fault", *arguments.split(), "--dir", str(tmp_path)])
    assert (done.exit_code, said in done.output) == (code, True), done.output
