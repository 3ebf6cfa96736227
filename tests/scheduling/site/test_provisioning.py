"""Accounts, groups and folders that the site worker makes, through sudo and the wrapper."""

import grp
import json
import os
import pwd
import secrets
import stat
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.utils import timezone

from federation.actions.volumes import create_volume
from federation.models.folders import ProjectFolder
from federation.models.unix_ids import UnixId
from federation.slurm.errors import NotReady, SlurmError
from federation.slurm.provisioning import Folder, UnixAccount, UnixGroup, make_folders, plan_accounts
from federation.slurm.ssh import SshShell
from scheduling.models import ClusterPolicy
from tenants.actions.members import remove_member, set_role
from tenants.actions.projects import create_project
from tenants.models import Project, Tenant, User
from tenants.models.identities import Identity, Provider
from tests.support import stack
from tests.support.files import run_site_tasks_at_once, tick
from tests.support.sshd import install_wrapper

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Making Unix users takes root.")


@pytest.fixture
def site(lab, monkeypatch, settings):
    """An unprivileged account for Moorage, with the documented sudo rules and a range that nobody uses."""
    mark, first = f"mgt{secrets.token_hex(3)}", 1_100_000_000 + 100 * secrets.randbelow(10**6)
    ids, service, sudoers = range(first, first + 100), f"{mark}service", Path("/etc/sudoers.d") / mark
    assert not any(each[2] in ids for each in (*pwd.getpwall(), *grp.getgrall()))
    settings.UNIX_UIDS, settings.UNIX_GIDS = ids[:50], ids[50:]
    with stack.open_folder() as folder:
        wrapper, rules, volume = install_wrapper(folder), folder / "rules.json", folder / "volume"
        volume.mkdir()
        ranges = {"uids": [ids[0], ids[49]], "gids": [ids[50], ids[99]]}
        rules.write_text(json.dumps(ranges | {"group": mark, "homes": str(folder), "volumes": [str(volume)]}))
        try:
            subprocess.run(["/usr/sbin/groupadd", mark], check=True)
            subprocess.run(["/usr/sbin/useradd", "--no-create-home", service], check=True)
            sudoers.write_text(
                f"{service} ALL=(%{mark},!root) NOPASSWD: {wrapper}\n"
                f"{service} ALL=(root) NOPASSWD: {wrapper} provide {rules}\n"
            )
            sudoers.chmod(0o440)
            real, drop = (
                SshShell.run,
                ["setpriv", f"--reuid={service}", f"--regid={service}", "--init-groups"],
            )

            def sudo_as_service(self, argv, **options):
                return real(self, [*drop, *argv] if argv[0] == "sudo" else argv, **options)

            monkeypatch.setattr(SshShell, "run", sudo_as_service)
            run_site_tasks_at_once(monkeypatch)
            lab.set_access(shared_user="", wrapper=str(wrapper), provision_rules=str(rules))
            yield SimpleNamespace(ids=ids, volume=volume, rules=rules, service=service)
        finally:
            sudoers.unlink(missing_ok=True)
            for name in [service, *(user.pw_name for user in pwd.getpwall() if user.pw_uid in ids)]:
                subprocess.run(["/usr/sbin/userdel", "--force", name], capture_output=True)
            for name in [mark, *(group.gr_name for group in grp.getgrall() if group.gr_gid in ids)]:
                subprocess.run(["/usr/sbin/groupdel", name], capture_output=True)


def test_a_newcomer_gets_an_account_and_a_folder_that_is_closed_to_other_projects(lab, site):
    acme = lab.customer(agree=False)
    side = create_project(lab.staff, acme.tenant, "side", "Side")
    set_role(lab.staff, side, acme.viewer.user.email, "member")
    create_volume(lab.staff, "data", kind="nfs", path=str(site.volume), clusters=["lab"], public=True)
    api = lab.api(acme.member)
    User.objects.update(last_login=timezone.now())
    tick()
    changes = lab.agree()
    member, admin, outsider = (User.objects.get(pk=a.user.pk) for a in (acme.member, acme.admin, acme.viewer))
    assert f"Create the Unix account {member.unix_name} with uid {member.unix_uid}" in changes
    assert lab.agree() == []

    folder, group = ProjectFolder.objects.get(project=acme.project), UnixId.objects.get(project=acme.project)
    found = os.stat(folder.path)
    assert (folder.ready, found.st_gid, stat.S_IMODE(found.st_mode)) == (True, group.number, 0o2770)
    assert api.post("/api/v1/uploads/", {"project": "main", "path": "data", "size": 0}).json()["done"]
    found = os.stat(f"{folder.path}/data")
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (member.unix_uid, group.number, 0o660)
    job = acme.submit(by=acme.admin, command=f"id -u; echo shared >> {folder.path}/data")
    assert lab.output(lab.reach(job, "succeeded")) == f"{admin.unix_uid}\n"
    assert lab.driver.read_log(member.unix_name, f"{folder.path}/data", 0, 9).data == b"shared\n"
    with pytest.raises(SlurmError, match="Permission denied"):
        lab.driver.read_log(outsider.unix_name, f"{folder.path}/data", 0, 9)

    elsewhere = Provider.objects.create(tenant=Tenant.objects.create(slug="other", name="Other"), slug="id")
    Identity.objects.create(provider=elsewhere, subject="member", user=member)
    assert f"Remove user {member.unix_name} from {acme.project.slurm_account}" in lab.agree()
    assert grp.getgrgid(group.number).gr_mem == [admin.unix_name]
    assert "confirm their address" in ClusterPolicy.objects.get().waiting[member.email]
    Identity.objects.update(confirmed=True)
    assert f"Add user {member.unix_name} to {acme.project.slurm_account}" in lab.agree()
    assert member.unix_name in grp.getgrgid(group.number).gr_mem

    Project.objects.filter(pk=acme.project.pk).update(expires_at=timezone.now())
    tick()
    assert stat.S_IMODE(os.stat(folder.path).st_mode) == 0o2750
    remove_member(lab.staff, acme.project, admin.email)
    User.objects.filter(pk=member.pk).update(unix_uid=site.ids[40], unix_managed=False)
    lab.agree()
    assert grp.getgrgid(group.number).gr_mem == []
    wrong = f"has the uid {member.unix_uid}, and should have {site.ids[40]}"
    assert wrong in ClusterPolicy.objects.get().waiting[member.email]
    assert wrong in api.get("/api/v1/files/?project=main").json()["error"]["message"]
    with pytest.raises(NotReady, match=wrong):
        lab.driver.read_log(member.unix_name, f"{folder.path}/data", 0, 9)


def test_as_root_the_wrapper_keeps_within_the_clusters_rules(lab, site):
    slurm, uid, gid = lab.driver, site.ids[0], site.ids[50]
    accounts = [
        UnixAccount("x-0", 0),
        UnixAccount("x-5000", 5000),
        UnixAccount("admin", uid),
        UnixAccount("root", uid),
    ]
    groups = [UnixGroup("sudo", gid, ()), UnixGroup("mg_low", 27, ())]
    steps, problems = plan_accounts(
        slurm, accounts, [*groups, UnixGroup("mg_ok", gid, ("root", site.service))]
    )
    assert problems.keys() == {each.name for each in (*accounts, *groups)}
    assert [step.description for step in steps] == [f"Give the Unix group mg_ok (gid {gid}) to nobody"]

    (site.volume / "projects").mkdir(mode=0o711)
    (elsewhere := site.volume / "elsewhere").mkdir()
    (site.volume / "projects/a_link").symlink_to(elsewhere)
    volume = str(site.volume)
    wanted = [
        (str(elsewhere), "a_b", gid),
        (volume, "../a_b", gid),
        (volume, "a_b", 0),
        (volume, "a_link", gid),
    ]
    assert all(make_folders(slurm, [Folder(*each, "mg_ok") for each in wanted]))
    assert (os.listdir(elsewhere), elsewhere.stat().st_gid) == ([], 0)
    assert os.listdir(site.volume / "projects") == ["a_link"]

    projects, ours = site.volume / "projects", Folder(volume, "a_b", gid, "mg_ok")
    projects.chmod(0o750)
    assert "has the mode 0750" in make_folders(slurm, [ours])[0]
    assert stat.S_IMODE(projects.stat().st_mode) == 0o750
    projects.chmod(0o755)
    (projects / "a_site").mkdir()
    (projects / "a_site").chmod(0o755)
    assert make_folders(slurm, [ours, Folder(volume, "a_site", gid, "mg_ok")])[0] == ""
    assert [stat.S_IMODE((projects / name).stat().st_mode) for name in (".", "a_site")] == [0o755, 0o755]

    subprocess.run(["/usr/sbin/groupadd", f"--gid={gid}", f"{site.service}s"], check=True)
    lab.customer(agree=False)
    create_volume(lab.staff, "data", kind="nfs", path=volume, clusters=["lab"], public=True)
    tick()
    folder = ProjectFolder.objects.get()
    assert (folder.ready, os.path.exists(folder.path)) == (False, False)
    assert f"The gid {gid} belongs to another group" in folder.problem

    with pytest.raises(SlurmError, match="refusing to do that as root"):
        slurm.wrapper.provide({"action": "read", "path": str(site.rules), "offset": 0, "limit": 9})
    site.rules.chmod(0o666)
    with pytest.raises(SlurmError, match="only root can write"):
        plan_accounts(slurm, [], [])
