"""The command's own decisions, with a script in Ansible's place. test_deploying_for_real.py has both."""

import json

import pytest

from federation.models import Cluster
from federation.provisioning import running
from federation.provisioning.metal.records import Record, Stage
from portal.cli.deploying import Run
from scheduling.models import Deployment

HEADER = "cluster,node,cpus,memory_mb,gpu_model,gpus,switch\n"
ACCESS = {"partitions_file": "/etc/slurm/moorage/partitions.conf", "work_root": "/shared/moorage/work"}


class Ansible:
    def __init__(self):
        self.calls, self.fails = [], False

    def __call__(self, inventory, *, folder, plan, removed, on_event, **_):
        folder.mkdir(exist_ok=True)
        self.host_keys = [host.host_key for host in inventory.hosts]
        for host in removed:
            on_event(running.Event(host.name, "Stop Slurm", "skipped", "No route to host"))
        self.calls.append(("plan" if plan else "apply", [host.name for host in removed]))
        for host in inventory.hosts:
            on_event(running.Event(host.name, "Install Slurm", "changed", "munge, slurmd"))
        if failed := self.fails and not plan:
            on_event(running.Event("n2", "Start munge", "failed", "No space left\x1b[2J"))
        return running.Result(not failed, len(inventory.hosts), ACCESS)


@pytest.fixture
def ansible(monkeypatch):
    monkeypatch.setattr(running, "run", script := Ansible())
    # No site worker answers here, so nothing could be accepted.
    until = Run._until
    monkeypatch.setattr(
        Run,
        "_until",
        lambda run, done, verb, **body: (
            run.reporter.call("end", reason="Joined.") if verb == "accept" else until(run, done, verb, **body)
        ),
    )
    return script


@pytest.fixture
def deploy(command_of, world, tmp_path, ansible):
    def run(options, nodes=("n1", "n2"), cluster="annex", **rest):
        path = tmp_path / "inventory.csv"
        path.write_text(HEADER + "".join(f"{cluster},{node},8,16000,h100,2,\n" for node in nodes))
        return command_of(world.staff)(f"cluster deploy {options}", path, "--secrets-dir", tmp_path, **rest)

    return run


def test_a_plan_changes_nothing_and_is_kept(deploy, ansible, tmp_path, command_of, world):
    run = deploy("--plan --json")

    assert (run["state"], run["plan"], run["changes"]) == ("planned", {"Install Slurm": ["n1", "n2"]}, {})
    assert ansible.calls == [("plan", [])]
    assert not (tmp_path / "annex.json").exists()
    assert len(command_of(world.staff)("deployment show --json", run["id"])["steps"]) == 2


def test_with_nobody_to_ask_the_plan_needs_consent(deploy, ansible):
    assert "Install Slurm: n[1-2]\n- n[1-2]: munge, slurmd\nError: That is the plan." in deploy(
        "", fails=True
    )
    assert ansible.calls == [("plan", [])]


def test_a_failed_run_says_why_and_the_next_carries_on(deploy, ansible, tmp_path):
    ansible.fails = True
    assert "n2 failed at 'Start munge': No space left [2J" in deploy("--yes", fails=True)
    assert "Start munge" in Deployment.objects.get(state="failed").reason
    assert not Cluster.objects.filter(name="annex").exists()

    ansible.fails = False
    said = deploy("--yes", ["n1"], fails=True)
    assert "Joined." in said
    assert "n2 is passed over, and keeps the cluster's munge key. No route to host" in said
    assert ansible.calls[-1] == ("apply", ["n2"])
    assert Cluster.objects.filter(name="annex").exists()

    access = tmp_path / "annex.json"
    access.write_text(json.dumps(json.loads(access.read_text()) | {"weights_gb": 9, "work_root": "/old"}))
    deploy("--yes", ["n1"], fails=True)
    assert ansible.calls[-1] == ("apply", [])
    assert json.loads(access.read_text()) == ACCESS | {"weights_gb": 9}


def test_a_cluster_that_came_another_way_is_not_deployed_over(deploy, ansible):
    assert "There is already a cluster hq" in deploy("--yes", cluster="hq", fails=True)
    assert ansible.calls == []


def test_an_inventory_cannot_move_the_controller(deploy, ansible):
    deploy("--yes", fails=True)
    assert "n1 holds the cluster's jobs and accounting" in deploy("--yes", ["n2", "n1"], fails=True)
    assert len(ansible.calls) == 2


def test_a_host_that_was_installed_earlier_is_pinned_to_the_key_that_it_was_given(deploy, ansible, tmp_path):
    (folder := tmp_path / "installs/annex").mkdir(parents=True)
    (record := Record.fresh(folder, "n1")).reach(Stage.INSTALLED)
    deploy("--plan")
    assert ansible.host_keys == [record.public_key, ""]


def test_an_option_for_installing_is_not_passed_over_in_silence(deploy, ansible):
    assert "--reinstall is for installing the operating system" in deploy("--yes --reinstall n2", fails=True)
    assert ansible.calls == []


def test_a_node_is_emptied_before_it_is_reinstalled_and_the_controller_is_not_wiped(deploy, monkeypatch):
    deploy("--yes", fails=True)
    done, until = [], Run._until

    def wait(run, ready, verb, **body):
        done.append((verb, body))
        until(run, ready, verb, **body)

    monkeypatch.setattr(Run, "_until", wait)
    monkeypatch.setattr(
        "portal.cli.deploying.run_install",
        lambda hosts, _, plan=False, **__: done.append("plan" if plan else "install") or hosts,
    )

    assert "n1 holds the cluster's jobs" in deploy("--yes --install --reinstall n[1-2]", fails=True)
    assert done == []
    deploy("--yes --install --reinstall n2", fails=True)
    assert done == ["plan", ("empty", {"nodes": ["n2"]}), "install", ("accept", {})]
