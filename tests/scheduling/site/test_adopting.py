"""Adopting a site's running cluster through the command, on real Slurm behind a real sshd."""

import json
import os
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.cache import cache

from federation.actions.holds import hold_node
from federation.actions.lifecycle import enlist_nodes
from federation.adoption.keys import fingerprint
from federation.credentials import connect
from federation.models import Cluster
from federation.slurm.errors import Rejected
from federation.slurm.plan import Step
from portal.cli import joining, plans
from scheduling.site.applying import inspect_policy
from tenants.actions.members import set_role
from tenants.actions.users import update_user
from tenants.models import ChangeRequest, Membership, Project, Tenant, UsageRow, User
from tests.support.lab import Lab
from tests.support.old_cluster import old_cluster
from tests.support.sshd import new_key, running_sshd
from tests.support.waiting import until
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("adopting")


@pytest.fixture(scope="module")
def old():
    with old_cluster() as cluster:
        cluster.finish("optics", 2)
        cluster.finish("chem", 1)
        cluster.sbatch("chem", "--gres=gpu:6")
        cluster.sbatch("chem", "--gres=gpu:6")
        until(lambda: "RUNNING" in cluster.queue(), "the site's job to run")
        yield cluster


class Workers(Lab):
    def __init__(self):
        World.__init__(self)

    def round(self, _seconds=0):
        cache.clear()
        self.step()
        for cluster in Cluster.objects.all():
            inspect_policy(cluster)


@pytest.fixture
def world(db):
    return Workers()


@pytest.fixture
def site(command_of, world, old, sshd, unscoped, settings, tmp_path, monkeypatch):
    """The workers do a round whenever the command waits for them."""
    secrets = tmp_path / "secrets"
    secrets.mkdir()
    settings.SECRETS_DIR = str(secrets)
    monkeypatch.chdir(tmp_path)
    for module in (joining, plans):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=time.monotonic, sleep=world.round))
    moorage = command_of(world.staff)

    def adopt(*more, through=sshd.access, json=True, fails=False, **changes):
        options = {
            "port": through["ssh_port"],
            "ssh-key": through["ssh_key"],
            "host-key": fingerprint(through["ssh_host_key"]),
            "wrapper": through["wrapper"],
            "slurm-conf": old.daemons.slurm_conf,
            "work-root": old.daemons.conf.work_root,
            "path": old.path,
            "secrets-dir": secrets,
            "history-days": 45,
        } | {name.replace("_", "-"): value for name, value in changes.items()}
        words = [f"--{name}={value}" for name, value in options.items()]
        line = f"cluster adopt {through['ssh_user']}@127.0.0.1{' --json' * json}"
        return moorage(line, *words, *more, fails=fails)

    return SimpleNamespace(moorage=moorage, adopt=adopt, secrets=secrets)


def needed(report, where):
    return [
        line for gap in report["gaps"] if gap["needed"] and gap["where"] == where for line in gap["lines"]
    ]


def without_moorages(views):
    return [[line for line in view if "mg_" not in line] for view in views]


def test_observing_changes_nothing_and_shows_what_managing_would(site, old, world):
    def everything():
        nodes = old.run("sinfo", "--all", "--Node", "--noheader", "--format=%N %T %E")
        files = old.daemons.slurm_conf.read_text(), old.partitions_file.parent.exists()
        return old.accounting(), old.transactions(), old.partitions(), old.queue(), nodes, files

    before, harbour = everything(), world.customer("chem", agree=False)
    Tenant.objects.filter(pk=harbour.tenant.pk).update(slug="chem")
    done = site.adopt()
    assert (done["name"], done["cluster_name"], done["membership"]) == ("old-hpc", "old_hpc", "observed")
    assert (done["nodes"], done["gpus"]) == (["old-1", "old-2"], {"h100": 16})
    assert (done["partitions"]["batch"], done["jobs"]) == ("old-1", {"running": 1, "waiting": 1})
    assert sorted(done["accounts"]) == ["chem", "optics", "physics_dept", "strings.2024", "theory"]
    assert sorted(done["qos"]) == ["long", "normal"]
    assert old.run("sinfo", "--version").endswith(done["release"])
    assert (done["history"]["imported"], done["history"]["unassigned"]) == (2, 2)
    assert "bo" in done["proposed"]["left_out"]
    assert (site.secrets / "old-hpc.key").stat().st_mode & 0o777 == 0o600

    # The proposal applies as it is, beside the tenant that already has one of its names.
    site.moorage("apply old-hpc.yaml --wait")
    roles = Membership.objects.filter(user__unix_name="ada")
    assert set(roles.values_list("user__email", "tenant__slug", "project__slug", "role")) == {
        ("ada@physics.example", "physics-dept", None, "owner"),
        ("ada@physics.example", "physics-dept", "optics", "admin"),
        ("ada@physics.example", "physics-dept", "strings-2024", "admin"),
    }
    assert Tenant.objects.get(slug="physics-dept").name == "physics|astronomy"
    ledger = UsageRow.objects.order_by("slurm_job_id")
    assert [(row.tenant.slug, row.project, row.gpu_model) for row in ledger] == [
        ("physics-dept", "optics", "h100"),
        ("chem-old-hpc", "main", "h100"),
    ]
    assert sum(row.quantity for row in ledger) == done["history"]["gpu_seconds"] >= 6

    cluster = Cluster.objects.get()
    enlist_nodes()
    hold_node(cluster.machines.get(name="old-2"), "test", "A fan has failed")
    workload = harbour.submit()
    plan = site.moorage("cluster plan old-hpc --json")
    assert "Add user ada to mg_physics-dept_optics,mg_physics-dept_strings-2024" in plan["changes"]
    assert "Drain old-2: moorage: A fan has failed" in plan["changes"]
    assert needed(plan, "slurm.conf") == needed(done, "slurm.conf")
    assert "Add partition mg_h100" in site.moorage("cluster plan old-hpc --timeout 0")
    assert "isn't set up for: Metering" in site.moorage("cluster manage old-hpc --reason Go", fails=True)
    assert not workload.attempts.exists()
    assert set(ChangeRequest.objects.values_list("kind", "state")) == {("nodes", "rejected")}
    with pytest.raises(Rejected, match="only observed"):
        connect(cluster).carry_out(Step("", ("sacctmgr", "--immediate", "add", "account", "show")))

    # A second adoption keeps the operator's edits, and imports nothing twice.
    Path("old-hpc.yaml").write_text("# edited")
    again = site.adopt()
    assert (again["history"]["imported"], again["proposed"]["projects"]) == (0, 0)
    assert Path("old-hpc.yaml").read_text() == "# edited"
    assert "joined already, as old-hpc" in site.adopt("--name=other", fails=True)

    assert site.moorage("cluster remove old-hpc --reason Done --json")["membership"] == "removed"
    world.round()
    assert everything() == before


def test_adoption_refuses_what_it_cannot_trust_and_keeps_nothing(site, old, world, sshd, tmp_path):
    right = fingerprint(sshd.access["ssh_host_key"])
    assert right in site.adopt(host_key="", fails=True)
    wrong = new_key(tmp_path / "other")
    assert "has no key" in site.adopt(host_key=fingerprint(wrong), fails=True)
    assert "is not the ssh_host_key" in site.adopt(host_key=tmp_path / "other.pub", fails=True)
    assert "Permission denied" in site.adopt(ssh_key=tmp_path / "other", fails=True)
    assert "must be a private key" in site.adopt(ssh_key=tmp_path / "other.pub", fails=True)
    Cluster.objects.create(name="old-hpc", secret="old-hpc")
    assert "The name old-hpc is taken" in site.adopt(fails=True)

    old.run("sacctmgr", "--immediate", "add", "account", "mg_genetics")
    try:
        text = site.adopt("--dry-run", "--name=annex", json=False, partitions_file=old.daemons.slurm_conf)
    finally:
        old.run("sacctmgr", "--immediate", "delete", "account", "mg_genetics")
    text = " ".join(text.split())
    assert "would take account mg_genetics for its own" in text
    assert "slurm.conf is not Moorage's" in text
    assert (list(site.secrets.iterdir()), list(tmp_path.glob("*.yaml")), Cluster.objects.count()) == (
        [],
        [],
        1,
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can have sshd run commands as another user.")
def test_an_account_that_is_no_administrator_can_observe_and_is_told_how_to_become_one(site, old):
    as_nobody = 'exec setpriv --reuid=65534 --regid=65534 --clear-groups sh -c "$SSH_ORIGINAL_COMMAND"'
    with running_sshd(ForceCommand=as_nobody) as sshd:
        done = site.adopt(through=sshd.access)
        assert (done["membership"], done["history"]["imported"]) == ("observed", 2)
        (line,) = next(gap["lines"] for gap in done["gaps"] if gap["feature"] == "Writing policy")
        assert f"install -d -o nobody -m 755 {old.partitions_file.parent}" in needed(done, "root's shell")
        try:
            old.run("sh", "-c", line)
            plan = site.moorage("cluster plan old-hpc --json")
        finally:
            old.run("sacctmgr", "--immediate", "delete", "user", "nobody")
    assert plan["changes"]
    assert "Writing policy" not in [gap["feature"] for gap in plan["gaps"]]


def test_the_sites_accounts_and_jobs_are_the_same_after_a_time_of_being_managed(site, old, world):
    accounting, queue = old.accounting(), old.queue()
    done = site.adopt("--email-domain=site.example")
    assert needed(done, "slurm.conf") == [
        "AccountingStoreFlags=job_script,job_comment",
        "AccountingStorageEnforce=associations,limits,qos",
        "EnforcePartLimits=ALL",
        "PriorityFlags=NO_FAIR_TREE,MAX_TRES",
        "PreemptType=preempt/qos",
        "PreemptMode=REQUEUE",
        "PriorityWeightQOS=1000000",
        f"Include {old.partitions_file}",
    ]
    # The lines as they were printed. Sudo and its group are this machine's, so jobs run as one user instead.
    for gap in done["gaps"]:
        for line in gap["lines"] if gap["feature"] == "Partitions" and gap["where"] != "slurm.conf" else ():
            subprocess.run(line, shell=True, check=True)
    wishes = [gap for gap in done["gaps"] if gap["feature"] in ("Warning of preemption", "Private jobs")]
    old.configure(*needed(done, "slurm.conf"), *(line for gap in wishes for line in gap["lines"]))
    partitions, access_file = old.partitions(), site.secrets / "old-hpc.json"
    access = json.loads(access_file.read_text())
    shared = {"shared_user": old.daemons.access["shared_user"], "login_environment": False}
    access_file.write_text(json.dumps(access | shared))
    site.moorage("apply old-hpc.yaml")
    assert User.objects.get(unix_name="bo").email == "bo@site.example"
    acme = world.customer(agree=False)

    plan = site.moorage("cluster plan old-hpc --json")
    assert [gap for gap in plan["gaps"] if gap["needed"] or gap in wishes] == []
    assert site.moorage("cluster manage old-hpc --reason Ready --json")["membership"] == "open"
    assert {change.partition(":")[0] for change in world.agree()} == {
        c.partition(":")[0] for c in plan["changes"]
    }
    workload = world.reach(acme.submit(command="true", gpus=8), "succeeded")
    assert list(workload.attempts.get().nodes) == ["old-2"]
    assert site.adopt()["membership"] == "open"

    access_file.write_text(json.dumps(access))  # so that the site's own people get associations
    update_user(world.staff, acme.member.user, unix_name="cy")  # who has no account of the site's
    for project in Project.objects.filter(tenant__slug="physics-dept"):
        set_role(world.staff, project, acme.member.user.email, "member")
    world.agree()
    assert any("|mg_physics-dept_optics|ada|" in line for line in old.accounting()[0])
    assert without_moorages(old.accounting()) == accounting

    for verb in ("drain", "remove"):
        site.moorage(f"cluster {verb} old-hpc --reason Leaving")
    world.until(lambda: not Cluster.objects.exists(), "the cluster to leave")
    assert old.accounting() == accounting
    assert (old.partitions(), old.queue()) == (partitions, queue)
    old.configure()
    assert (old.partitions(), old.queue()) == (partitions, queue)
