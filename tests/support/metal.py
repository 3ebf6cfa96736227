"""Stand-ins for what an installation needs: a distribution's ISO, and a machine behind a BMC."""

import io
import subprocess
import threading
from contextlib import ExitStack

import httpx
import pycdlib
import yaml

from tests.support import stack
from tests.support.sshd import running_sshd

# The menus follow the distributions' own in layout, and their kernels in place.
UBUNTU = {
    "boot/grub/grub.cfg": """set timeout=30
menuentry "Try or Install Ubuntu Server" {
\tset gfxpayload=keep
\tlinux\t/casper/vmlinuz  ---
\tinitrd\t/casper/initrd
}
""",
}
ROCKY = {
    "EFI/BOOT/grub.cfg": r"""set default="1"
insmod part_gpt
set timeout=60
search --no-floppy --set=root -l 'Rocky 9'
menuentry 'Test this media & install' --class fedora {
	linuxefi /images/pxeboot/vmlinuz inst.stage2=hd:LABEL=Rocky\x209 rd.live.check quiet
	initrdefi /images/pxeboot/initrd.img
}
""",
    "isolinux/isolinux.cfg": "default vesamenu.c32\ntimeout 600\n",
}
DEBIAN = {
    "boot/grub/grub.cfg": """menuentry --hotkey=g 'Graphical install' {
    linux    /install.amd/vmlinuz vga=788 --- quiet
    initrd   /install.amd/gtk/initrd.gz
}
menuentry --hotkey=i 'Install' {
    linux    /install.amd/vmlinuz vga=788 --- quiet
    initrd   /install.amd/initrd.gz
}
""",
    "isolinux/isolinux.cfg": "include menu.cfg\n",
}


def write_tree(tree, files):
    for name, content in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tree


def installer_iso(folder, files):
    tree = write_tree(
        folder / "tree", files | {"boot.img": bytes(range(256)) * 8, "payload": b"package" * 300_000}
    )
    options = ["-quiet", "-R", "-V", "Rocky 9", "-b", "boot.img", "-no-emul-boot"]
    subprocess.run(["xorriso", "-as", "mkisofs", *options, "-o", folder / "in.iso", tree], check=True)
    return folder / "in.iso"


class Iso:
    """Read by another program than the one that wrote it."""

    def __init__(self, data):
        self.iso = pycdlib.PyCdlib()
        self.iso.open_fp(io.BytesIO(data))
        self.label = self.iso.pvd.volume_identifier.decode().strip()
        self.boots = self.iso.eltorito_boot_catalog is not None

    def __getitem__(self, path):
        with self.iso.open_file_from_iso(rr_path=path) as file:
            return file.read().decode()


class Machine(ExitStack):
    """It plays Ubuntu's installer with its disc, as far as SSH: a real sshd gets the seeded keys."""

    def __init__(self, bmc, folder):
        super().__init__()
        self.bmc, self.folder, self.port = bmc, folder, stack.free_ports()
        self.installs, self.disk, self.was_on = 0, None, False
        self.stuck, self.installing = False, False
        self._ended, self._system = threading.Event(), self.enter_context(ExitStack())

    def __enter__(self):
        thread = threading.Thread(target=self._live)
        thread.start()
        self.callback(thread.join)
        self.callback(self._ended.set)
        return self

    def _live(self):
        while not self._ended.wait(0.02):
            is_on, device, image = self.bmc.state()
            if is_on and not self.was_on:
                self._boot(device, image)
            if self.was_on and not is_on:
                self._system.close()
            self.was_on = is_on
            if self.installing and not self.stuck and not self._ended.wait(0.5):
                self.installing = False
                self.bmc.power_off()

    def _boot(self, device, image):
        disc = image and Iso(httpx.get(image, trust_env=False).raise_for_status().content)
        if disc and device == "Cd":
            assert r"autoinstall ds=nocloud\;s=/cdrom/moorage/" in disc["/boot/grub/grub.cfg"]
            self.disk = yaml.safe_load(disc["/moorage/user-data"])["autoinstall"]["user-data"]
            self.installs, self.installing = self.installs + 1, True
            return
        if disc and disc.label == "CIDATA":
            self.disk = yaml.safe_load(disc["/user-data"])
        if self.disk:
            key, allowed = self.folder / f"host-{self.port}", self.folder / f"allowed-{self.port}"
            key.touch(0o600)
            key.write_text(self.disk["ssh_keys"]["ed25519_private"])
            allowed.write_text("\n".join(self.disk["users"][0]["ssh_authorized_keys"]))
            own = {"HostKey": key, "AuthorizedKeysFile": allowed}
            self._system.enter_context(running_sshd(port=self.port, **own))
