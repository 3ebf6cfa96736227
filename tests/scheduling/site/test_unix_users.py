"""Jobs run as their members, through sudo and the wrapper, as on a real site."""

import os
import pwd
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from federation.slurm.driver import WRAPPER_SOURCE
from federation.slurm.errors import NotReady, Rejected
from federation.slurm.ssh import SshShell
from tenants.actions.users import update_user
from tests.support import stack

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Making Unix users takes root.")


def run(*command):
    subprocess.run(command, check=True, capture_output=True, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})


@pytest.fixture
def site(lab, monkeypatch):
    """Two members, an outsider, and an unprivileged account for Moorage with the documented sudo rule."""
    mark = f"mgt{secrets.token_hex(3)}"
    names = {role: f"{mark}{role}" for role in ("first", "second", "outsider", "service")}
    rule = Path("/etc/sudoers.d") / mark
    with stack.open_folder() as folder:
        wrapper = shutil.copy(WRAPPER_SOURCE, folder / "moorage-as-user")
        wrapper.chmod(0o755)
        try:
            run("groupadd", mark)
            for role, name in names.items():
                group = ["--groups", mark] if role in ("first", "second") else []
                run(
                    "useradd",
                    "--no-create-home",
                    "--home-dir",
                    str(folder),
                    "--shell",
                    "/bin/bash",
                    *group,
                    name,
                )
            rule.write_text(f"{names['service']} ALL=(%{mark},!root) NOPASSWD: {wrapper}\n")
            rule.chmod(0o440)
            (folder / ".profile").write_text("echo Welcome\nexport FROM_PROFILE=yes\n")

            real = SshShell.run

            def sudo_as_service(self, argv, **options):
                drop = [
                    "setpriv",
                    f"--reuid={names['service']}",
                    f"--regid={names['service']}",
                    "--init-groups",
                ]
                return real(self, [*drop, *argv] if argv[0] == "sudo" else argv, **options)

            monkeypatch.setattr(SshShell, "run", sudo_as_service)
            lab.set_access(shared_user="", wrapper=str(wrapper), login_environment=True)
            # The controller looks names up once, and these are newer than it is.
            lab.daemons["lab"].controller.stop()
            lab.daemons["lab"].controller.start()
            yield names
        finally:
            rule.unlink(missing_ok=True)
            for name in names.values():
                subprocess.run(["/usr/sbin/userdel", "--force", name], capture_output=True)
            subprocess.run(["/usr/sbin/groupdel", mark], capture_output=True)


def test_each_members_job_runs_as_their_own_unix_user(lab, site):
    acme = lab.customer(agree=False)
    update_user(lab.staff, acme.member.user, unix_name=site["first"])
    update_user(lab.staff, acme.admin.user, unix_name=site["second"])
    lab.agree()
    first, second = (
        acme.submit(by=a, command="id -un; echo $FROM_PROFILE") for a in (acme.member, acme.admin)
    )

    assert lab.output(lab.reach(first, "succeeded")) == f"{site['first']}\nyes\n"
    assert lab.output(lab.reach(second, "succeeded")) == f"{site['second']}\nyes\n"
    log = first.attempts.get().log_path("stdout", None)
    assert os.stat(log).st_uid == pwd.getpwnam(site["first"]).pw_uid
    with pytest.raises(Rejected, match="Permission denied"):
        lab.driver.read_log(site["second"], log, 0, 100)

    for user in ("root", "daemon", "nobody", site["outsider"]):
        with pytest.raises(NotReady):
            lab.driver.read_log(user, log, 0, 100)


def test_the_wrapper_itself_refuses_root_whatever_the_sudo_rule_says():
    request = '{"action": "read", "path": "/etc/hostname", "offset": 0, "limit": 9}'
    done = subprocess.run(
        ["/usr/bin/python3", "-IS", WRAPPER_SOURCE],
        input=request,
        env={"SUDO_USER": "moorage"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, "refusing" in done.stderr) == (1, "", True)
