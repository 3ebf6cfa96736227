"""Bare Debian hosts with sshd, each in its own mount, PID, UTS, IPC and network namespaces.

    with bare_hosts() as hosts, running_sandbox() as sandbox:
        inventory = hosts.inventory(tmp_path)  # a YAML file; hosts.ssh_key opens root on each

Their bridge is in a network namespace too, which the calling thread enters. So start whatever must reach
them, such as a sandbox, inside the `with`, and not through a fixture that outlives it.

The hosts share this machine's kernel. So they have no init and no cgroups, /proc/sys is read-only, and
their root lacks the capabilities to set the clock, load a module or mount anything.
"""

import ctypes
import fcntl
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from portal.sandbox.downloads import cache_folder
from tests.support.apt_cache import apt_cache
from tests.support.waiting import until

RELEASE = os.environ.get("MOORAGE_TEST_DEBIAN", "bookworm")
CACHE = cache_folder() / "hosts"
NETWORK, PROXY_PORT = "10.213.0", 3142
CLONE_NEWNET = 0x40000000
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
KEPT = "+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service,+sys_chroot"
CONFINED = ["setpriv", f"--bounding-set=-all,{KEPT},+audit_write,+sys_ptrace"]
# PID 1 is a shell that reaps orphans and ends with its standard input, so nothing outlives the test.
BOOT = """
set -e
root=$1 shared=$2 name=$3 && shift 3
hostname "$name" && mount --bind "$root" "$root" && cd "$root"
mount -t proc proc proc && mount --bind -o ro proc/sys proc/sys && mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs dev && mount -t tmpfs -o mode=755 tmpfs run
for device in null zero full random urandom tty; do cp -a /dev/$device dev; done
mkdir -m 1777 dev/shm dev/pts run/lock && mkdir -m 755 run/sshd
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts && ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd && ln -s fd/0 dev/stdin && ln -s fd/1 dev/stdout && ln -s fd/2 dev/stderr
mount --bind "$shared" shared
exec "$@" chroot . env -i container=moorage-test bash -c '/usr/sbin/sshd && echo up && { read -r || :; }'
"""

needs_hosts = pytest.mark.skipif(os.geteuid() != 0, reason="Namespaces and chroots take root.")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, f"{command}: {done.stdout[-5000:]} {done.stderr[-5000:]}"
    return done.stdout


@dataclass
class BareHost:
    name: str
    address: str
    root: Path  # its files, as this machine sees them
    pid: int  # of its PID 1

    @property
    def host_key(self):
        return " ".join((self.root / "etc/ssh/ssh_host_ed25519_key.pub").read_text().split()[:2])

    def run(self, script):
        """As its root, without SSH."""
        enter = [
            "nsenter",
            "--target",
            self.pid,
            "--mount",
            "--pid",
            "--uts",
            "--ipc",
            "--net",
            "--root",
            "--wd",
        ]
        return run(*enter, *CONFINED, "env", "-i", f"PATH={PATH}", "bash", "-ec", script)


@dataclass
class BareHosts:
    head: BareHost
    node: BareHost
    ssh_key: Path
    shared: Path  # /shared on each

    def inventory(self, folder, *, without=(), **keys):
        """The head controls and computes. Each has two placeholder GPUs, and one CPU."""
        machine = {"cpus": 1, "memory_mb": 1024, "gpu_model": "h100", "gpus": 2, "gpu_vendor": "placeholder"}
        rows = [
            {"name": host.name, "address": host.address, "host_key": host.host_key, "roles": roles} | machine
            for host, roles in ((self.head, ["controller", "compute"]), (self.node, ["compute"]))
            if host.name not in without
        ]
        path = folder / "inventory.yaml"
        path.write_text(yaml.safe_dump({"cluster": "quay", "cgroups": False, "hosts": rows} | keys))
        return path


def bare_root():
    """Debian's smallest system and sshd, with no Python. It is made once, and kept."""
    root = CACHE / RELEASE
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            draft = CACHE / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            wanted = "--include=ca-certificates,openssh-server,iproute2,procps,netbase"
            run(
                "unshare",
                "--mount",
                "--pid",
                "--fork",
                "debootstrap",
                "--variant=minbase",
                wanted,
                RELEASE,
                draft,
            )
            for package in draft.glob("var/cache/apt/archives/*.deb"):
                package.unlink()
            draft.rename(root)
    return root


@contextmanager
def own_network():
    """Only this thread moves, and the processes and threads that it starts meanwhile."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            run("ip", "link", "set", "lo", "up")
            run("ip", "link", "add", "hosts", "up", "type", "bridge")
            run("ip", "address", "add", f"{NETWORK}.1/24", "dev", "hosts")
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


@contextmanager
def _booted(base, folder, name, number):
    root, address = folder / name, f"{NETWORK}.{number}"
    run("cp", "-a", "--reflink=auto", base, root)
    for path, text in {
        "etc/hostname": f"{name}\n",
        "etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {name}\n",
        "etc/resolv.conf": "",
        "etc/apt/apt.conf.d/proxy": f'Acquire::http::Proxy "http://{NETWORK}.1:{PROXY_PORT}";\n'
        'Acquire::Languages "none";\nAcquire::Check-Valid-Until "false";\n',
        "etc/dpkg/dpkg.cfg.d/quick": "force-unsafe-io\n",
        "root/.ssh/authorized_keys": (folder / "key.pub").read_text(),
    }.items():
        (root / path).parent.mkdir(0o700, exist_ok=True)
        (root / path).write_text(text)
    (root / "shared").mkdir()
    for key in root.glob("etc/ssh/ssh_host_*"):
        key.unlink()
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / "etc/ssh/ssh_host_ed25519_key")
    apart = ["unshare", "--mount", "--pid", "--uts", "--ipc", "--net", "--fork", "--kill-child"]
    command = [*apart, "sh", "-c", BOOT, "boot", root, folder / "shared", name, *CONFINED]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "up\n", f"{name} did not start."
        pid = int(run("pgrep", "--parent", process.pid))
        run("ip", "link", "add", name, "master", "hosts", "up", "type", "veth", "peer", "eth0", "netns", pid)
        for order in "link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up":
            run("nsenter", "--target", pid, "--net", "ip", *order.split())
        until(lambda: "LOWER_UP" in run("ip", "link", "show", name), f"the link of {name}")
        yield BareHost(name, address, root, pid)


@contextmanager
def bare_hosts():
    base = bare_root()
    mirror = urlsplit((base / "etc/apt/sources.list").read_text().split()[1]).netloc
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage-hosts-")))
        (folder / "shared").mkdir()
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
        listen = stack.enter_context(apt_cache(mirror, CACHE / "packages"))
        stack.enter_context(own_network())
        listen(f"{NETWORK}.1", PROXY_PORT)
        head, node = (stack.enter_context(_booted(base, folder, *each)) for each in (("n1", 11), ("n2", 12)))
        yield BareHosts(head, node, folder / "key", folder / "shared")
