"""What jobs can count on in one of the sandbox's Slurm clusters."""

import os
import pwd
import subprocess

import pytest

from tests.portal.sandbox.observe import (
    DAEMONISE,
    eventually,
    listeners,
    living,
    process_noted_in,
    processes_using,
)
from tests.support.stack import slurm_cluster

NODES = [(f"{'long-' * 7}node{number}", "h100", 8) for number in (1, 2)]
USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())


@pytest.fixture(scope="module")
def cluster():
    with slurm_cluster(nodes=NODES) as cluster:
        cluster.conf.partitions_file.write_text("PartitionName=all Nodes=ALL Default=YES\n")
        cluster.stop(kill=True)
        cluster.start()
        subprocess.run(
            ["sacctmgr", "-i", "add", "user", USER.pw_name, "account=root"], env=cluster.env, check=True
        )
        yield cluster


def slurm(cluster, *command):
    as_user = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    # A plain PATH, as a submission from anywhere has.
    environment = {"SLURM_CONF": str(cluster.slurm_conf), "PATH": os.defpath}
    done = subprocess.run(
        command, env=environment, cwd=cluster.conf.work_root, capture_output=True, text=True, **as_user
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def submit(cluster, script, *options):
    return slurm(cluster, "sbatch", "--parsable", *options, "--wrap", script)


def outcome(cluster, job):
    def ended():
        row = slurm(cluster, "sacct", "-nPX", "-o", "state,exitcode", "-j", job)
        return not row.startswith(("PENDING", "RUNNING")) and row

    return eventually(ended)


def test_srun_spans_nodes_with_long_names_as_the_submitting_user(cluster):
    task = "echo $SLURMD_NODENAME $(id -un) $CUDA_VISIBLE_DEVICES $LD_PRELOAD $NSS_WRAPPER_HOSTNAME"
    job = submit(cluster, f"srun sh -c '{task}'", "--nodes=2", "--gres=gpu:h100:2")
    assert outcome(cluster, job) == "COMPLETED|0:0"
    lines = (cluster.conf.work_root / f"slurm-{job}.out").read_text().splitlines()
    assert sorted(lines) == [f"{name} {USER.pw_name} 0,1" for name, _, _ in NODES]


def test_the_daemons_and_a_jobs_srun_listen_only_on_loopback(cluster):
    job = submit(cluster, "srun sh -c 'touch listening; sleep 600'")
    eventually((cluster.conf.work_root / "listening").exists)
    found = listeners(processes_using(cluster.state_root.parent))
    slurm(cluster, "scancel", job)
    assert {name for name, _, _ in found} >= {"mariadbd", "slurmdbd", "slurmctld", "slurmd", "srun"}
    assert {address for _, address, _ in found} == {"127.0.0.1"}


def test_a_job_over_its_memory_is_killed(cluster):
    job = submit(cluster, "(head -c 100M /dev/zero; sleep 600) | tail", "--mem=20M")
    assert outcome(cluster, job) == "FAILED|0:9"
    assert "Exceeded job memory limit" in (cluster.conf.work_root / f"slurm-{job}.out").read_text()


def test_a_job_outlives_its_clusters_daemons(cluster):
    job = submit(cluster, "echo $$ > patient; until [ -e proceed ]; do sleep 0.1; done")
    shell = process_noted_in(cluster.conf.work_root / "patient")
    cluster.stop()
    assert {name for name, _, _ in listeners(processes_using(cluster.state_root.parent))} == {
        "mariadbd",
        "slurmdbd",
    }
    assert living([shell])
    cluster.start()
    (cluster.conf.work_root / "proceed").touch()
    assert outcome(cluster, job) == "COMPLETED|0:0"


def test_shutting_down_ends_jobs_that_daemonised_but_spares_a_shell_that_uses_the_cluster(cluster):
    pid_file = cluster.conf.work_root / "daemon"
    job = submit(cluster, f"{DAEMONISE.format(pid_file=pid_file)}; sleep 600")
    daemon = process_noted_in(pid_file)
    with subprocess.Popen(["sleep", "600"], env=cluster.env) as shell:
        cluster.shut_down()
        spared = shell.poll() is None
        shell.kill()
    assert spared
    assert living([daemon]) == []
    assert processes_using(cluster.conf.folder) == []
    cluster.start()
    assert outcome(cluster, job).startswith("CANCELLED")


def test_shutting_down_finds_jobs_whose_slurmd_and_keeper_were_killed(cluster):
    submit(cluster, "echo $$ > orphan; sleep 600")
    shell = process_noted_in(cluster.conf.work_root / "orphan")
    slurmstepd, keeper = shell.parents()[:2]
    assert slurmstepd.name() == "slurmstepd"
    assert any("keeper" in word for word in keeper.cmdline())
    cluster.nodes.stop(kill=True)
    keeper.kill()
    cluster.shut_down(kill=True)
    assert living([shell, slurmstepd]) == []
    cluster.start()
