"""Debian 12 guests under QEMU's emulation (TCG, never KVM): the only place where CRIU or soft-RoCE runs.

    pytestmark = [pytest.mark.slow, needs_guests]

    with running_guests(2, memory_mb=2048, shared={"/shared": folder}) as (one, two):
        one.run("criu check")                      # bash -e as root; returns stdout, asserts status 0
        one.run("id", user="ada", check=False)     # ada (uid 1500) and bob (1501) exist in each
        one.put(path, "/opt/x")                    # a file or a folder, which root then owns
        one.write("/etc/x", "text", mode=0o600)    # and one.read("/etc/x")
        process = one.start("sleep 9")             # a Popen, whose stdout is a pipe of text
        one.run(f"busybox ping -c1 {two.address}") # the private link, eth1; names g1, g2 resolve too
        one.reach(port)                            # 127.0.0.1:port in the guest leads to ours
        one.expose(port)                           # our 127.0.0.1:port leads to the guest's
        one.add_rdma()                             # a soft-RoCE device, rxe0, on the private link

A guest has Linux 6.1, cgroup v2, CRIU 4.1, Python 3.11, sudo, slurmd, Slurm's commands, munge, rdma-core,
strace and busybox. Only sshd is started, and there is no route out. What it writes to its disk is forgotten.
`shared` maps paths in the guests to folders here, over 9p without a cache, with owners as they are.
A daemon that `run` starts must let go of stdout and stderr.

`python -m tests.support.guests 2 [FOLDER]` keeps guests up until it is interrupted, with FOLDER as /shared,
and prints how to log in. The first use builds the image, which takes minutes.
"""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.guest_image import guest_image, initramfs
from tests.support.hosts import PATH, run
from tests.support.waiting import until

NETWORK = "10.214.0"
READY = "The guest is up."
BOOT_OPTIONS = "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests init_on_alloc=0"
FIRST_INIT = """#!/busybox sh
for module in /*.ko; do /busybox insmod $module; done
/busybox mkdir -p /disk /dev && /busybox mount -t devtmpfs dev /dev
until [ -e /dev/vda ]; do /busybox sleep 0.1; done
/busybox mount -t ext4 -o noatime /dev/vda /disk && /busybox cp /second-init /disk
exec /busybox switch_root /disk /second-init
"""
# No udev runs, so the drivers are named. Large frames, because emulation pays by the packet.
SECOND_INIT = """#!/bin/bash -e
export PATH={path}
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm; mount -t devpts -o ptmxmode=666,gid=5 pts /dev/pts; mount -t tmpfs shm /dev/shm
mount -t tmpfs -o mode=755 run /run; mount -t cgroup2 cgroup /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd; ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
modprobe -a virtio_net virtio_rng 9pnet_virtio 9p nf_tables tun veth \\
    unix_diag inet_diag tcp_diag udp_diag af_packet_diag netlink_diag
hostname {name}; echo {name} >/etc/hostname; echo '{hosts}' >/etc/hosts
ip -batch - <<END
link set lo up
address add 10.0.2.15/24 dev eth0
link set eth0 up
address add {address}/24 dev eth1
link set eth1 mtu 65000 up
END
for user in ada:1500 bob:1501; do
    name=${{user%:*}} id=${{user#*:}}
    echo "$name:x:$id:$id::/home/$name:/bin/bash" >>/etc/passwd
    echo "$name:*:19000::::::" >>/etc/shadow; echo "$name:x:$id:" >>/etc/group
    install -d -o $id -g $id /home/$name
done
{mounts}
mkdir -p /run/sshd /run/lock /root/.ssh; echo '{key}' >/root/.ssh/authorized_keys
/usr/sbin/sshd -o UsePAM=no -o MaxSessions=100 -o HostKey=/etc/ssh/ssh_host_ed25519_key
until [ -s /run/sshd.pid ]; do sleep 0.1; done  # it detaches before it listens
echo '{ready}'
while :; do sleep infinity || :; done
"""

needs_guests = pytest.mark.skipif(os.geteuid() != 0, reason="Building the guests' image takes root.")


@dataclass
class Guest:
    name: str
    address: str  # on the private link
    ssh: list[str]  # a command that logs in as root, through a connection that is already open
    console: Path

    def _command(self, script, user):
        become = f"setpriv --reuid={user} --regid={user} --init-groups --reset-env " if user else ""
        return [*self.ssh, f"{become}bash -ec {shlex.quote(f'cd; {script}')}"]

    def run(self, script, *, user=None, check=True, stdin=b"", seconds=600):
        done = subprocess.run(self._command(script, user), input=stdin, capture_output=True, timeout=seconds)
        out, errors = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        assert not check or done.returncode == 0, f"{self.name}: {script}: {out[-5000:]} {errors[-5000:]}"
        return out

    def start(self, script, *, user=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(self._command(script, user), text=True, **pipes)

    def read(self, path):
        return self.run(f"cat {shlex.quote(str(path))}")

    def write(self, path, content, *, mode=0o644):
        data = content.encode() if isinstance(content, str) else content
        self.run(f"install -D -m {mode:o} <(cat) {shlex.quote(str(path))}", stdin=data)

    def put(self, source, path):
        source, target = Path(source), shlex.quote(str(path))
        if source.is_dir():
            archive = subprocess.check_output(["tar", "-c", "--exclude=__pycache__", "-C", source, "."])
            self.run(f"mkdir -p {target}; tar -x --no-same-owner -C {target}", stdin=archive)
        else:
            self.write(path, source.read_bytes(), mode=source.stat().st_mode & 0o777)

    def reach(self, port):
        run(*self.ssh[:-1], "-O", "forward", "-R", f"127.0.0.1:{port}:127.0.0.1:{port}", self.ssh[-1])

    def expose(self, port):
        run(*self.ssh[:-1], "-O", "forward", "-L", f"127.0.0.1:{port}:127.0.0.1:{port}", self.ssh[-1])

    def add_rdma(self):
        """The devices are opened to everyone, as rdma-core's udev rules do."""
        self.run(
            "modprobe -a crc32_generic rdma_rxe rdma_ucm ib_uverbs; rdma link add rxe0 type rxe netdev eth1;"
            " chmod 666 /dev/infiniband/*"
        )


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def _process(command, log):
    """It ends with the thread that started it, even if that is killed."""
    command = ["setpriv", "--pdeathsig", "TERM", *map(str, command)]
    with (
        open(log, "a") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def _link(number, ports):
    """The first guest is the hub, with a socket for each of the others."""
    if number > 1:
        return f"-netdev socket,id=link,connect=127.0.0.1:{ports[number - 2]}"
    return "-netdev hubport,id=link,hubid=0 " + " ".join(
        f"-netdev socket,id=s{port},listen=127.0.0.1:{port} -netdev hubport,id=h{port},hubid=0,netdev=s{port}"
        for port in ports
    )


def _wait_for(text, guest, process):
    def said():
        assert process.poll() is None, f"{guest.name} ended: {guest.console.read_text(errors='replace')}"
        return text(guest.console.read_text(errors="replace"))

    until(said, guest.name, explain=lambda: guest.console.read_text(errors="replace"), seconds=300)


@contextmanager
def running_guests(count=2, *, memory_mb=2048, cpus=1, shared=None):
    image, shared = guest_image(), shared or {}
    numbers, ports = range(1, count + 1), _free_ports(2 * count - 1)
    hosts = "\n".join(["127.0.0.1 localhost", *(f"{NETWORK}.{number} g{number}" for number in numbers)])
    mounts, exports = "", []
    for tag, (path, source) in enumerate(shared.items()):
        place = shlex.quote(str(path))
        mounts += f"mkdir -p {place}; mount -t 9p -o trans=virtio,msize=512000,access=client s{tag} {place}\n"
        exports += ["-virtfs", f"local,path={source},mount_tag=s{tag},security_model=passthrough"]
    boot = {file.name: file.read_bytes() for file in (image / "boot").iterdir()}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage-guests-")))
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
        key, booting = (folder / "key.pub").read_text().strip(), []
        for number, port in zip(numbers, ports, strict=False):
            name, address = f"g{number}", f"{NETWORK}.{number}"
            init = SECOND_INIT.format(
                path=PATH, name=name, address=address, hosts=hosts, mounts=mounts, key=key, ready=READY
            )
            files = boot | {"init": FIRST_INIT.encode(), "second-init": init.encode()}
            (folder / f"{name}.cpio").write_bytes(initramfs(files))
            # Without AVX, which TCG emulates more slowly than the instructions that it replaces.
            qemu = f"""qemu-system-x86_64 -accel tcg -cpu Westmere -smp {cpus} -m {memory_mb}
                -nodefaults -display none -no-reboot -serial stdio -device virtio-rng-pci
                -netdev user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22
                -device virtio-net-pci,netdev=ssh,romfile= {_link(number, ports[count:])}
                -device virtio-net-pci,netdev=link,romfile=,mac=52:54:00:00:01:{number:02x}""".split()
            qemu += ["-drive", f"file={image / 'disk'},format=raw,if=virtio,snapshot=on", *exports]
            qemu += ["-kernel", image / "kernel", "-initrd", folder / f"{name}.cpio", "-append", BOOT_OPTIONS]
            ssh = f"""ssh -F none -p {port} -i {folder}/key -S {folder}/{name}.ssh -o BatchMode=yes
                -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"""
            guest = Guest(name, address, [*ssh.split(), "root@127.0.0.1"], folder / f"{name}.log")
            booting.append((guest, stack.enter_context(_process(qemu, guest.console))))
            if number == 1 and count > 1:
                _wait_for(lambda _: _listens(ports[-1]), *booting[0])
        for guest, machine in booting:
            _wait_for(lambda console: READY in console, guest, machine)
            master = stack.enter_context(_process([*guest.ssh[:-1], "-MN", guest.ssh[-1]], guest.console))
            _wait_for(lambda _, name=guest.name: (folder / f"{name}.ssh").exists(), guest, master)
        yield [guest for guest, _ in booting]


def _listens(port):
    """Without connecting, which QEMU would take for a guest."""
    return f" 0100007F:{port:04X} 00000000:0000 0A " in Path("/proc/net/tcp").read_text()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folders = {"/shared": Path(sys.argv[2]).resolve()} if sys.argv[2:] else None
    with suppress(KeyboardInterrupt), running_guests(int(sys.argv[1]), shared=folders) as guests:
        for each in guests:
            print(f"{each.name} ({each.address}): {shlex.join(each.ssh)}", flush=True)
        signal.pause()
