"""The same tests on Debian 13, with Slurm 24.11 and Python 3.13, as a newcomer with sudo runs them."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"
# In a mount namespace of its own, so that nothing stays mounted, however it ends.
ON_SLURM = "tests/federation tests/scheduling/site tests/portal/test_main_job.py"
ENTER = """
mount --bind "$0" "$0" && mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" &&
mount --bind /sys "$0/sys" && exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin bash -c "$1"
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(3600),
    pytest.mark.skipif(os.geteuid() != 0, reason="A chroot takes root."),
]


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout[-20_000:]
    return done.stdout


def test_the_driver_and_the_site_worker_on_slurm_24_11():
    with tempfile.TemporaryDirectory(prefix="moorage-trixie-") as name:
        root = Path(name)
        root.chmod(0o755)
        run("/usr/sbin/debootstrap", "--variant=minbase", "--include=ca-certificates,sudo", "trixie", root)
        shutil.copy("/etc/hosts", root / "etc")
        # Whatever this machine trusts to reach its package mirrors.
        shutil.copy(f"/{CERTIFICATES}", root / "etc/host.crt")
        for file in run(
            "git", "-C", CHECKOUT, "ls-files", "--cached", "--others", "--exclude-standard"
        ).splitlines():
            if (CHECKOUT / file).is_file():
                (root / "srv/moorage" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(CHECKOUT / file, root / "srv/moorage" / file)
        (root / "etc/sudoers.d/newcomer").write_text("newcomer ALL=(ALL) NOPASSWD: ALL\n")

        def inside(script):
            return run("unshare", "--mount", "sh", "-c", ENTER, root, script)

        # sshd turns away an account whose password is locked, even with a key.
        inside("useradd -m --password '*' --shell /bin/bash newcomer && chown -R newcomer /srv/moorage")
        tests = os.environ.get("MOORAGE_TEST_IN_CHROOT", ON_SLURM)
        output = inside(f"su - newcomer -c 'cd /srv/moorage && PIP_CERT=/etc/host.crt ./dev test {tests}'")
        assert " passed" in output.splitlines()[-1]
        assert inside("slurmd -V").split()[1].startswith("24.11")
