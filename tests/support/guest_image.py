"""The disk, kernel and initramfs that tests/support/guests.py boots. They are made once, and kept.

CRIU is only unpacked here, without its package's scripts. Nothing starts it outside a guest.
"""

import fcntl
import hashlib
import shutil

from portal.sandbox.downloads import cache_folder
from tests.support.hosts import PATH, bare_root, run

CACHE = cache_folder() / "guests"
PACKAGES = (
    "python3 sudo slurmd slurm-client munge kmod busybox-static patchelf strace iptables"
    " rdma-core librdmacm1 ibverbs-providers rdmacm-utils"
)
# The generic kernel, as the cloud's has no 9p. Only unpacked: its scripts would build an initramfs.
INSTALL = rf"""
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod 755 /usr/sbin/policy-rc.d
printf '%s\n' force-unsafe-io 'path-exclude /usr/share/doc/*' >/etc/dpkg/dpkg.cfg.d/quick
apt-get update -qq -o Acquire::Languages=none
apt-get install -qy --no-install-recommends {PACKAGES}
cd /tmp
apt-get download $(apt-cache depends linux-image-amd64 | sed -n 's/ *Depends: //p')
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x -C / --keep-directory-symlink \
    --exclude=sound --exclude=gpu --exclude=media --exclude=wireless --exclude=ethernet --exclude=scsi
depmod $(ls /lib/modules)
apt-get clean && rm /tmp/*.deb
"""
# CUDA needs CRIU 4, which is Debian 13's. It gets that release's libraries, in a folder of its own.
UNPACK_CRIU = r"""
mkdir -p /tmp/apt/lists/partial /tmp/apt/archives/partial /opt/criu && cd /tmp/apt && touch status
awk '{print $1, $2, "trixie main"; exit}' /etc/apt/sources.list >sources.list
aside="-o Dir::State=$PWD -o Dir::State::status=$PWD/status -o Dir::Cache=$PWD -o Acquire::Languages=none
    -o Dir::Etc::sourcelist=$PWD/sources.list"
apt-get $aside update -qq
apt-get $aside install -qy --download-only --no-install-recommends criu
for package in archives/criu_*.deb archives/lib*.deb; do
    dpkg-deb -x $package /opt/criu
done
libraries=/opt/criu/usr/lib/x86_64-linux-gnu
mv /opt/criu/usr/sbin/criu /usr/sbin/criu
patchelf --set-interpreter $libraries/ld-linux-x86-64.so.2 /usr/sbin/criu
patchelf --force-rpath --set-rpath $libraries /usr/sbin/criu
[ ! -d /opt/criu/usr/lib/criu ] || ln -s /opt/criu/usr/lib/criu /usr/lib/criu
cd / && rm -r /tmp/apt
"""
LIST_BOOT_MODULES = (
    "modprobe -S $(ls /lib/modules) --show-depends -a virtio_pci virtio_blk crc32c_generic ext4"
)


def _inside(root, script):
    enter = ["unshare", "--mount", "--pid", "--uts", "--fork", f"--root={root}", "--mount-proc"]
    clean = ["env", "-i", f"PATH={PATH}", "DEBIAN_FRONTEND=noninteractive"]
    bound = 'mount --bind "$0" "$0" && exec "$@"'
    return run("unshare", "--mount", "sh", "-c", bound, root, *enter, *clean, "bash", "-ec", script)


def _build(draft):
    root = draft / "root"
    if not (draft / "installed").exists():
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        run("cp", "-a", "--reflink=auto", bare_root(), root)
        for name in "hosts", "resolv.conf":
            shutil.copy(f"/etc/{name}", root / "etc")
        _inside(root, INSTALL)
        (draft / "installed").touch()
    _inside(root, UNPACK_CRIU)
    (root / "etc/resolv.conf").write_text("")
    shutil.copy(next(root.glob("boot/vmlinuz-*")), draft / "kernel")
    (draft / "boot").mkdir(exist_ok=True)
    shutil.copy(root / "bin/busybox", draft / "boot")
    modules = dict.fromkeys(line.split()[1] for line in _inside(root, LIST_BOOT_MODULES).splitlines())
    for number, module in enumerate(path for path in modules if path.endswith(".ko")):
        shutil.copy(root / module.lstrip("/"), draft / f"boot/{number:02}.ko")
    run("mke2fs", "-qF", "-t", "ext4", "-O", "^has_journal", "-d", root, draft / "disk", "6G")
    shutil.rmtree(root)


def guest_image():
    """A folder with `kernel`, `disk`, and in `boot` what an initramfs needs to mount that disk."""
    image = CACHE / hashlib.sha256((INSTALL + UNPACK_CRIU).encode()).hexdigest()[:12]
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            draft = CACHE / f"draft-{hashlib.sha256(INSTALL.encode()).hexdigest()[:12]}"
            _build(draft)
            draft.rename(image)
    return image


def initramfs(files):
    """A cpio archive of executable files, from their names and bytes."""
    archive = bytearray()
    for number, (name, data) in enumerate([*files.items(), ("TRAILER!!!", b"")], 1):
        fields = number, 0o100755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0
        for part in f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode(), data:
            archive += part + bytes(-len(part) % 4)
    return bytes(archive)
