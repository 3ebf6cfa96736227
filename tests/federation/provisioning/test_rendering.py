"""What `moorage cluster render` writes, before a real slurmctld."""

import json
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from federation import provisioning
from federation.provisioning import rendering
from federation.provisioning.reading import read_inventory
from federation.slurm import hostlist
from federation.slurm.access import Access
from federation.slurm.driver import Slurm
from federation.slurm.read.config import read_config
from federation.slurm.read.topology import read_topology
from federation.slurm.records import NodeState
from federation.slurm.shell import LocalShell
from federation.slurm.survey import missing_settings
from portal.cli.main import main
from portal.sandbox import programs, slurm_conf
from portal.sandbox.cluster import Controller
from portal.sandbox.mariadb import MariaDB
from portal.sandbox.munge import Munge
from portal.sandbox.slurmdbd import Slurmdbd
from tests.support import stack
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[3] / "examples/inventories"
HOOK = Path(provisioning.__file__).with_name("hooks") / "resume_or_suspend.py"
pytestmark = pytest.mark.xdist_group("rendering")


def render(inventory, out, *more):
    words = ["cluster", "render", str(inventory), "--out", str(out), *more]
    return CliRunner().invoke(main, words, catch_exceptions=False)


def files_of(text):
    return rendering.render(read_inventory(text.encode(), "a.yaml", cluster="x"))


@pytest.fixture(scope="module")
def accounting():
    with stack.open_folder() as root, ExitStack() as cleanup:
        port, munge = stack.free_ports(2), Munge(root)
        mariadb = MariaDB(root, port, secrets.token_hex(16), ["accounting"])
        slurmdbd = Slurmdbd(root, "accounting", port + 1, munge, mariadb)
        for service in (munge, mariadb, slurmdbd):
            cleanup.callback(service.stop, kill=True)
            service.start()
        yield slurmdbd


@contextmanager
def slurmctld(folder, slurmdbd):
    """On the rendered files, with this machine's hosts, ports, account and paths, and no cgroups."""
    port, conf = stack.free_ports(2), folder / "slurm.conf"
    here = rendering.UNCONFINED | {
        "SlurmctldHost": "localhost(127.0.0.1)",
        "SlurmctldPort": port,
        "SlurmdPort": port + 1,
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmUser": slurm_conf.unix_user(),
        "SlurmdUser": slurm_conf.unix_user(),
        "AuthInfo": f"socket={slurmdbd.munge.socket}",
        "AccountingStorageHost": "127.0.0.1",
        "AccountingStoragePort": slurmdbd.port,
        "AccountingStoragePass": slurmdbd.munge.socket,
        "SlurmdParameters": "config_overrides",
    }
    paths = "StateSaveLocation SlurmdSpoolDir SlurmctldLogFile SlurmdLogFile SlurmctldPidFile SlurmdPidFile"
    here |= {name: folder / name for name in paths.split()}
    text = re.sub(rf"(?m)^({'|'.join(here)}|PrologFlags)=.*\n| NodeAddr=\S+", "", conf.read_text())
    text = re.sub(r"(?m)^NodeName=\S+", r"\g<0> NodeAddr=127.0.0.1", text)
    text = text.replace("SlurmctldParameters=", "SlurmctldParameters=power_save_interval=1,")
    conf.write_text(slurm_conf.render(here) + text.replace(rendering.LIBEXEC, str(folder)))
    for name in ("moorage-resume", "moorage-suspend"):
        shutil.copy(HOOK, folder / name).chmod(0o755)
    controller = Controller(folder, SimpleNamespace(name="rendered", port=port, slurm_conf=conf))

    def run(*words):
        done = subprocess.run(words, env=controller.environment(), cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    try:
        controller.start()
        yield run
    finally:
        controller.stop(kill=True)


def complaints(folder):
    """slurmctld carries on after many mistakes in its files. Its other errors are of this machine."""
    subjects = r"\.conf|pars|invalid|ignor|switch|topolog|gres|nodename|defunct|deprecated|no longer"
    about = f"(?i)(error|fatal|warning):.*({subjects})"
    lines = (folder / "logs/slurmctld-rendered.log").read_text().splitlines()
    return [line for line in lines if re.search(about, line)]


def test_real_slurmctld_accepts_a_csvs_configuration_and_nothing_is_missing(accounting):
    with stack.open_folder() as folder:
        summary = json.loads(render(EXAMPLES / "north.csv", folder, "--json").stdout)
        assert (summary["cluster"], summary["nodes"], summary["gpus"]) == ("north", 5, 28)
        with slurmctld(folder, accounting) as run:
            config = read_config(run("scontrol", "show", "config"))
            nodes = run("scontrol", "--oneliner", "show", "nodes").splitlines()
            leaves = read_topology(run("scontrol", "show", "topology"))
        assert complaints(folder) == []
    assert missing_settings(config) == ()
    assert (config["ClusterName"], config["PrivateData"]) == ("north", "accounts,jobs,usage,users")
    third = next(line for line in nodes if line.startswith("NodeName=gpu03 "))
    assert {"CPUTot=96", "RealMemory=512000", "Gres=gpu:a100:4"} <= set(third.split())
    assert len({re.search(r"Weight=\d+", line)[0] for line in nodes}) == 5
    assert {name: hostlist.expand(listed) for name, listed in leaves.items()} == {
        "leaf1": ("gpu01", "gpu02"),
        "leaf2": ("cpu01", "gpu03", "gpu04"),
    }


def test_real_slurmctld_accepts_a_tree_with_nodes_at_every_level(accounting, tmp_path):
    text = (EXAMPLES / "south.yaml").read_text().replace("switch: leaf2", "switch: spine")
    (tmp_path / "a.yaml").write_text(text + "  - {name: cpu1, cpus: 4, memory: 8G}\nkubernetes: true\n")
    with stack.open_folder() as folder:
        assert render(tmp_path / "a.yaml", folder).exit_code == 0
        with slurmctld(folder, accounting) as run:
            config, topology = (
                read_config(run("scontrol", "show", "config")),
                run("scontrol", "show", "topology"),
            )
        assert complaints(folder) == []
    assert missing_settings(config) == ()
    assert "moorage-guard" in config.get("Epilog", config.get("Epilog[0]"))
    assert set(read_topology(topology)) == {"leaf1", "spine-nodes", "south-cloud", "south-other"}
    assert len(hostlist.expand(re.search(r"SwitchName=south-top .*Nodes=(\S+)", topology)[1])) == 7


def test_a_mistake_that_slurmctld_survives_would_be_noticed(accounting):
    with stack.open_folder() as folder:
        render(EXAMPLES / "north.csv", folder)
        topology = folder / "topology.conf"
        topology.write_text(topology.read_text().replace("gpu[01-02]", "gpu01"))
        with slurmctld(folder, accounting):
            assert complaints(folder)


CLOUD = """
cluster: burst
cgroups: false
cloud:
  start: [{folder}/provider, start, "{{id}}", "{{name}}"]
  stop: [{folder}/provider, stop, "{{id}}", "{{name}}"]
  idle_seconds: 1
hosts:
  - {{name: head, roles: controller}}
  - {{name: far1, cloud: yes, cloud_id: i-1, cpus: 1, memory: 1G,
      gpu_model: t4, gpus: 1, gpu_files: /dev/null}}
  - {{name: far2, cloud: yes, cloud_id: i-2, cpus: 1, memory: 1G}}
"""
# Its one machine is a real slurmd.
PROVIDER = """#!/bin/sh
cd "$(dirname "$0")"
echo "$1 $2" >>calls
case "$1 $2" in
"start i-1")
    timeout 100 sh -c 'until [ -e booted ]; do sleep 0.1; done' || exit
    LD_PRELOAD={library} NSS_WRAPPER_HOSTNAME=localhost {slurmd} -b -N "$3" >slurmd.out 2>&1 ;;
"start i-2") echo "Out of capacity"; exit 1 ;;
"stop i-1") kill "$(cat SlurmdPidFile)" ;;
esac
"""


def test_slurm_starts_a_cloud_machine_for_a_job_and_stops_it_afterwards(accounting):
    with stack.open_folder() as folder:
        (folder / "a.yaml").write_text(CLOUD.format(folder=folder))
        provider, calls, user = folder / "provider", folder / "calls", slurm_conf.unix_user()
        provider.write_text(PROVIDER.format(library=programs.NSS_WRAPPER, slurmd=programs.find("slurmd")))
        provider.chmod(0o755)
        calls.touch()
        release = subprocess.check_output([programs.find("slurmd"), "-V"], text=True).split()[1]
        assert render(folder / "a.yaml", folder, "--slurm", release).exit_code == 0
        (folder / rendering.PARTITIONS).write_text("PartitionName=all Nodes=ALL Default=YES\n")
        try:
            with slurmctld(folder, accounting) as run:
                log = (folder / "SlurmctldLogFile").read_text

                def node(name):
                    return run("scontrol", "--oneliner", "show", "node", name)

                def as_moorage_sees_it():
                    access = Access(
                        partitions_file="/none",
                        work_root="/none",
                        slurm_conf=f"{folder}/slurm.conf",
                        path=programs.search_path(),
                    )
                    nodes = Slurm("burst", access, LocalShell(access), timeout=60).nodes()
                    return {node.name: node.state for node in nodes}

                if user != "root":
                    run("sacctmgr", "-i", "add", "user", user, "account=root")
                assert "POWERED_DOWN" in node("far1")
                assert as_moorage_sees_it() == {"far1": NodeState.UP, "far2": NodeState.UP}
                run("sbatch", "--gpus=t4:1", "-o", "out", "--wrap", "echo $SLURMD_NODENAME $SLURM_JOB_GPUS")
                run("sbatch", "--nodelist=far2", "--wrap", "true")
                until(lambda: "It didn't start: Out of capacity" in node("far2"), "the refusal", explain=log)
                until(lambda: "start i-1" in calls.read_text(), "the machine's start", explain=log)
                assert as_moorage_sees_it()["far1"] == NodeState.UP
                (folder / "booted").touch()
                until(lambda: "stop i-1" in calls.read_text(), "the machine's stop", explain=log)
                assert (folder / "out").read_text() == "far1 0\n"
                assert calls.read_text().count("start i-1") == 1
        finally:
            subprocess.run([provider, "stop", "i-1"], capture_output=True)


def test_the_hook_tries_a_stop_again_and_leaves_other_nodes_alone(tmp_path):
    (tmp_path / "slurm.conf").write_text("ClusterName=x\nSlurmctldHost=localhost\n")
    stop = ["sh", "-c", 'echo "$1" >>"$0"; exit 1', str(tmp_path / "calls"), "{id}"]
    (tmp_path / "cloud.json").write_text(json.dumps({"stop": stop, "stop_seconds": 60, "ids": {"n1": "a b"}}))
    hook = shutil.copy(HOOK, tmp_path / "moorage-suspend")
    done = subprocess.run([sys.executable, hook, "n[1-2]"], env={"SLURM_CONF": str(tmp_path / "slurm.conf")})
    assert (done.returncode, (tmp_path / "calls").read_text()) == (1, "a b\n" * 3)


def test_jobs_are_confined_to_their_own_gpus():
    files = files_of("hosts: [{name: a, cpus: 8, memory: 8G}]")
    assert "ConstrainDevices=yes" in files["cgroup.conf"].splitlines()
    assert {"ProctrackType=proctrack/cgroup", "TaskPlugin=task/cgroup,task/affinity"} <= set(
        files["slurm.conf"].splitlines()
    )
    assert "TopologyPlugin" not in files["slurm.conf"]


@pytest.mark.parametrize(
    ("gpus", "devices"),
    [
        ("gpu_model: h100, gpus: 8", "/dev/nvidia[0-7]"),
        ("gpu_model: h100, gpus: 1", "/dev/nvidia0"),
        ("gpu_model: mi250, gpus: 8", "/dev/dri/renderD[128-135]"),
        ("gpu_model: mi300x, gpus: 3", "/dev/dri/renderD[128,136,144]"),
        ("gpu_model: h100, gpus: 2, gpu_vendor: placeholder", "/var/lib/moorage/gpu[0-1]"),
        ("gpu_model: h100, gpus: 2, gpu_files: '/dev/nvidia[4,6]'", "/dev/nvidia[4,6]"),
    ],
)
def test_each_gpu_has_its_vendors_device(gpus, devices):
    assert files_of(f"hosts: [{{name: a, cpus: 8, memory: 8G, {gpus}}}]")["gres.conf"].endswith(
        f"={devices}\n"
    )


def test_rendering_again_keeps_moorages_partitions(tmp_path):
    render(EXAMPLES / "north.csv", tmp_path)
    (tmp_path / rendering.PARTITIONS).write_text("PartitionName=mg_h100\n")
    assert render(EXAMPLES / "north.csv", tmp_path, "--slurm", "25.05").exit_code == 0
    assert (tmp_path / rendering.PARTITIONS).read_text() == "PartitionName=mg_h100\n"
    assert "PreemptParameters=send_user_signal" in (tmp_path / "slurm.conf").read_text()


def test_a_bad_inventory_writes_nothing(tmp_path):
    (tmp_path / "a.csv").write_text((EXAMPLES / "north.csv").read_text().replace("gpu02", "gpu01"))
    done = render(tmp_path / "a.csv", tmp_path / "out")
    assert (done.exit_code, (tmp_path / "out").exists()) == (1, False)
    assert done.stderr == "Error: a.csv: Row 3: gpu01 is a duplicate of the host on row 2. Keep one.\n"
