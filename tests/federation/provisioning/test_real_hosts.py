"""Deploying for real, onto two bare Debian hosts. The tests are one story, and run in order."""

import dataclasses
import json
import time

import pytest

from federation.provisioning import keys
from federation.provisioning.choices import FILE as CHOICES
from federation.provisioning.reading import read_inventory
from federation.provisioning.running import DeployError, run
from federation.slurm.access import Access
from federation.slurm.driver import Slurm
from federation.slurm.ssh import SshShell, close_connections
from tests.support.hosts import bare_hosts, needs_hosts
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800), pytest.mark.xdist_group("hosts"), needs_hosts]

FILES = "find /etc /usr/local /var/lib/dpkg /var/spool /home /shared -printf '%p %T@ %m %u\\n' | sort"
DAEMONS = "pgrep -l 'munged|mariadbd|slurm(d|dbd|ctld)$'"
PARTITION = "PartitionName=trial Nodes={} Default=YES"


class Site:
    def __init__(self, hosts, folder, report):
        self.hosts, self.head, self.node, self.report = hosts, hosts.head, hosts.node, report
        self.scratch, self.folder = folder, folder / "our secrets" / "quay"
        self.folder.mkdir(parents=True)
        (self.folder / CHOICES).write_text("uids: 70000-79999\ngids: 80000-89999\n")
        self.access = None

    def inventory(self, **changes):
        path = self.hosts.inventory(self.scratch, users={"alice": 2001}, **changes)
        return read_inventory(path.read_bytes(), path.name)

    def deploy(self, title, inventory=None, *, plan=False, ok=True, **options):
        events, began = [], time.monotonic()
        login = {"folder": self.folder, "ssh_key": self.hosts.ssh_key, "serving_user": "moorage-serving"}
        result = run(inventory or self.inventory(), plan=plan, on_event=events.append, **login, **options)
        self.report.append(f"{title}: {time.monotonic() - began:.0f} s, {result.changed} changes")
        assert result.ok == ok, [event for event in events if event.outcome in ("failed", "unreachable")]
        for secret in (self.folder / keys.PASSWORD).read_text(), "PRIVATE KEY":
            assert secret not in repr(events)
        self.access = result.access
        return events

    def slurm(self):
        access = Access.from_json(json.dumps(self.access))
        return Slurm("quay", access, SshShell(access), timeout=60)

    def as_moorage(self, script):
        reply = self.slurm().look("sh", "-ec", script)
        assert reply.status == 0, reply
        return reply.output

    def job(self, nodes):
        """Where its tasks ran, as whom, and with which GPUs."""
        script = "srun sh -c 'echo \\$(hostname) \\$(id -un) \\$SLURM_STEP_GPUS'"
        sbatch = f'sbatch --wait -N{nodes} --gres=gpu:2 --mem=100 -D /shared/alice -o out --wrap "{script}"'
        self.head.run(f"timeout 120 setpriv --reuid=alice --regid=alice --init-groups {sbatch}")
        return sorted((self.hosts.shared / "alice/out").read_text().splitlines())


def having(outcome, events):
    return [(event.host, event.task) for event in events if event.outcome == outcome]


@pytest.fixture(scope="module")
def site(tmp_path_factory, request):
    report = []
    with bare_hosts() as hosts:
        yield Site(hosts, tmp_path_factory.mktemp("deploying"), report)
        close_connections()
    with request.config.pluginmanager.get_plugin("capturemanager").global_and_fixture_disabled():
        print("", *report, sep="\n")


def test_a_host_is_entered_only_with_a_key_that_was_pinned_or_trusted(site):
    inventory = site.inventory()
    head, node = inventory.hosts
    unknown = dataclasses.replace(inventory, hosts=(head, dataclasses.replace(node, host_key="")))
    with pytest.raises(DeployError, match="SSH keys are new") as refusal:
        site.deploy("Refused", unknown, plan=True)
    assert site.node.run("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub").split()[1] in str(refusal.value)
    site.deploy("A plan, with no Python", unknown, plan=True, trust_new_keys=True)
    assert keys.read_pins(site.folder)["n2"] == site.node.host_key

    wrong = dataclasses.replace(inventory, hosts=(head, dataclasses.replace(node, host_key=head.host_key)))
    events = site.deploy("A wrong key", wrong, plan=True, ok=False, trust_new_keys=True)
    assert [(e.host, "not the pinned one" in e.detail) for e in events if e.outcome == "unreachable"] == [
        ("n2", True)
    ]


def test_a_plan_works_on_bare_hosts_and_changes_nothing(site):
    site.head.run("apt-get -q update && apt-get -qy --no-install-recommends install python3")
    before = site.head.run(FILES), site.node.run(FILES)
    events = site.deploy("A plan", plan=True)
    assert (site.head.run(FILES), site.node.run(FILES)) == before
    planned = {(event.host, event.task): event.detail for event in events if event.outcome == "changed"}
    assert "slurmctld" in planned["n1", "Install the host's packages"]
    assert {("n1", "Configure munge"), ("n1", "Start slurmdbd"), ("n1", "Write Moorage's sudo rule")} < set(
        planned
    )
    assert "Start slurmd" in planned["n2", "Set up the bare host"]


def test_bare_hosts_become_a_cluster_that_runs_a_job_on_both(site):
    site.deploy("Deploying")
    assert site.slurm().survey().missing_settings == ()
    site.as_moorage(
        f"echo {PARTITION.format('n[1-2]')!r} > {site.access['partitions_file']}; scontrol reconfigure;"
        "sacctmgr -i add account trial; sacctmgr -i add user alice account=trial"
    )
    site.head.run("install -d -o alice /shared/alice")
    assert site.job(2) == ["n1 alice 0,1", "n2 alice 0,1"]
    until(
        lambda: site.head.run("sacct -nPX -u alice -o State,NodeList") == "COMPLETED|n[1-2]\n", "its record"
    )


def test_moorage_may_run_its_wrapper_as_users_and_nothing_else(site):
    def allowed(user, command):
        return site.slurm().look("sudo", "-n", "-l", "-u", user, *command.split()).status == 0

    wrapper = "/usr/local/libexec/moorage-as-user"
    assert allowed("alice", wrapper)
    assert allowed("moorage-serving", wrapper)
    assert allowed("root", f"{wrapper} provide {site.access['provision_rules']}")
    assert not any([allowed("root", wrapper), allowed("slurm", wrapper), allowed("alice", "/bin/sh")])
    assert site.as_moorage("ssh -oBatchMode=yes n2 hostname") == "n2\n"
    modes = site.head.run(
        "stat -c '%U %a' /etc/munge/munge.key /etc/slurm/slurmdbd.conf /shared/moorage/work"
    )
    assert modes.splitlines() == ["munge 400", "slurm 600", "root 1733"]


def test_a_second_run_changes_nothing(site):
    def state():
        return [
            host.run(f"{DAEMONS}; " + FILES.replace("/var/spool ", "")) for host in (site.head, site.node)
        ]

    for host in site.head, site.node:
        host.run(
            "useradd -m -p '*' admin && cp -r /root/.ssh ~admin && chown -R admin ~admin; "
            "echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin"
        )
    before = state()
    assert having("changed", site.deploy("A second run")) == []
    assert having("changed", site.deploy("Its plan", plan=True)) == []
    assert state() == before
    assert having("changed", site.deploy("A third, through sudo", site.inventory(ssh_user="admin"))) == []


def test_a_failed_run_resumes_and_restarts_what_it_had_configured(site):
    inventory = site.inventory()
    larger = dataclasses.replace(
        inventory, hosts=tuple(dataclasses.replace(h, memory_mb=2048) for h in inventory.hosts)
    )
    # The run then fails on n2 after slurm.conf is written, and before slurmd is restarted.
    site.node.run("rm -r /var/lib/moorage-login/.ssh && touch /var/lib/moorage-login/.ssh")
    slurmd = site.node.run("pgrep -x slurmd")
    events = site.deploy("A run that fails", larger, ok=False)
    assert having("failed", events) == [("n2", "Make the folder of Moorage's SSH keys")]
    assert ("n2", "Configure Slurm") in having("changed", events)
    assert site.node.run("pgrep -x slurmd") == slurmd

    site.node.run("rm /var/lib/moorage-login/.ssh")
    assert having("changed", site.deploy("Resuming", larger)) == [
        ("n2", "Make the folder of Moorage's SSH keys"),
        ("n2", "Let Moorage log in"),
        ("n2", "Start slurmd"),
    ]
    assert site.node.run("pgrep -x slurmd") != slurmd
    assert site.head.run("sinfo -hN -o '%N %m'") == "n1 2048\nn2 2048\n"


def test_a_node_is_removed_and_so_is_one_that_does_not_answer(site):
    node = site.inventory().hosts[1]
    dead = dataclasses.replace(node, name="n3", ssh_port=2222)  # nothing listens there
    events = site.deploy("Removing a node", site.inventory(without=["n2"]), removed=[node, dead])
    assert [host for host, _ in having("skipped", events)] == ["n3"]
    assert site.node.run(f"{DAEMONS} || true") == ""
    for path in "etc/munge/munge.key", "etc/slurm/slurm.conf", "var/lib/moorage-login/.ssh":
        assert not (site.node.root / path).exists()
    assert site.head.run("sinfo -hN -o %N") == "n1\n"
    assert site.job(1) == ["n1 alice 0,1"]


def test_a_node_is_added_while_a_job_runs(site):
    script = "until [ -e done ]; do sleep 1; done"
    sbatch = f"sbatch --parsable --mem=100 -D /shared/alice -o /dev/null --wrap '{script}'"
    job = site.head.run(f"setpriv --reuid=alice --regid=alice --init-groups {sbatch}").strip()
    until(lambda: site.head.run(f"squeue -h -j {job} -o %T") == "RUNNING\n", "the job to start")
    site.deploy("Adding a node")
    (site.hosts.shared / "alice/done").touch()
    until(lambda: site.head.run(f"sacct -nPDX -j {job} -o State") == "COMPLETED\n", "the job to end")
    site.as_moorage(f"scontrol update {PARTITION.format('n[1-2]')}")
    assert site.job(2) == ["n1 alice 0,1", "n2 alice 0,1"]
