"""The installers' answer files, before each one's own checker, and the discs that carry them."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network

import pytest
import yaml
from click.testing import CliRunner
from pykickstart.parser import KickstartParser
from pykickstart.version import makeVersion

from federation.provisioning.inventory import Host, Inventory
from federation.provisioning.metal import Format, Settings
from federation.provisioning.metal.answers import Machine, answer_files, finishing
from federation.provisioning.metal.discs import Installer
from federation.provisioning.metal.records import Record
from portal.cli.main import main
from tests.support.metal import DEBIAN, ROCKY, UBUNTU, Iso, installer_iso, write_tree
from tests.support.sshd import new_key

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
DISK = "/dev/disk/by-path/pci-0000:00:17.0-ata-1"
FIXED = {"subnet": IPv4Network("192.0.2.0/24"), "gateway": IPv4Address("192.0.2.1")}
FIXED |= {"dns": (IPv4Address("192.0.2.2"),), "mirror": "http://packages.example/os"}
# One process for every check, because it takes seconds to load.
CHECKER = """
import json, sys, yaml
from cloudinit.config import schema
whole = schema.get_schema()
for line in sys.stdin:
    try:
        schema.validate_cloudconfig_schema(yaml.safe_load(json.loads(line)), whole, strict=True)
        print(json.dumps(""))
    except schema.SchemaValidationError as error:
        print(json.dumps(str(error)))
"""
both_ways = pytest.mark.parametrize("fixed", [False, True], ids=["dhcp as root", "fixed address with sudo"])
pytestmark = pytest.mark.xdist_group("answers")


def machine(folder, fixed=True, name="gpu01"):
    # YAML 1.1 would take this MAC for a number in base 60.
    host = Host(
        name=name, address="192.0.2.11", mac="52:54:00:12:34:56" * fixed, disk=DISK if fixed else "/dev/sda"
    )
    inventory = Inventory(
        cluster="x", hosts=(host,), ssh_user="ops" if fixed else "root", users=(("ann", 1000),)
    )
    settings, record = Settings(folder=folder, authorized_keys=(KEY,)), Record.fresh(folder, name)
    return Machine(
        inventory, host, replace(settings, **FIXED if fixed else {}), record.private_key, record.public_key
    )


@pytest.fixture(scope="module")
def cloud_init(tmp_path_factory):
    """Debian's package, unpacked: installed, it would set this machine up at its next boot."""
    folder = tmp_path_factory.mktemp("cloud-init")
    fetch = ["apt-get", "download", "cloud-init", "python3-jsonpatch", "python3-configobj", "python3-six"]
    if not shutil.which("apt-get") or subprocess.run(fetch, cwd=folder, capture_output=True).returncode:
        pytest.skip("cloud-init's checker comes from apt, which has no list of packages here.")
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, folder], check=True)

    env = os.environ | {"PYTHONPATH": str(folder / "usr/lib/python3/dist-packages")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", "-c", CHECKER], env=env, **pipes) as checker:

        def check(text):
            print(json.dumps(text), file=checker.stdin, flush=True)
            return json.loads(checker.stdout.readline())

        assert "ssh_pwauth" in check("ssh_pwauth: [1]")
        yield check


@both_ways
def test_cloud_init_accepts_its_user_data(tmp_path, cloud_init, fixed):
    made = machine(tmp_path, fixed)
    files = answer_files(made, Format.CLOUD_INIT)
    assert files["user-data"].startswith("#cloud-config\n")
    assert cloud_init(files["user-data"]) == ""
    said = yaml.safe_load(files["user-data"])
    assert said["ssh_keys"]["ed25519_private"] == made.private_key
    assert (said["users"][0]["ssh_authorized_keys"], said["users"][0].get("uid")) == (
        [KEY],
        1001 if fixed else None,
    )
    assert ("network-config" in files) == fixed


def test_autoinstall_takes_one_disk_and_powers_off(tmp_path, cloud_init):
    text = answer_files(machine(tmp_path), Format.AUTOINSTALL)["user-data"]
    said = yaml.safe_load(text)["autoinstall"]
    assert cloud_init(text) == cloud_init(yaml.safe_dump(said["user-data"])) == ""
    assert (said["storage"]["layout"]["match"], said["shutdown"]) == ({"path": DISK}, "poweroff")
    port = said["network"]["ethernets"]["management"]
    assert (port["match"], port["addresses"]) == ({"macaddress": "52:54:00:12:34:56"}, ["192.0.2.11/24"])

    (tmp_path / "link").symlink_to("/dev/null")
    (answers := tmp_path / "answers").write_text(yaml.safe_dump(said).replace(DISK, f"{tmp_path}/link"))
    early = (
        said["early-commands"][0].replace(DISK, f"{tmp_path}/link").replace("/autoinstall.yaml", str(answers))
    )
    subprocess.run(["sh", "-c", early], check=True)
    assert yaml.safe_load(answers.read_text())["storage"]["layout"]["match"] == {"path": "/dev/null"}


@both_ways
@pytest.mark.parametrize("release", ["RHEL8", "RHEL9", "RHEL10"])
@pytest.mark.filterwarnings("error")
def test_anacondas_parser_accepts_the_kickstart(tmp_path, release, fixed):
    made, parser = machine(tmp_path, fixed), KickstartParser(makeVersion(release))
    parser.readKickstartFromString(answer_files(made, Format.KICKSTART)["ks.cfg"] + "\n" * 100)
    said = parser.handler
    assert said.clearpart.drives == said.ignoredisk.onlyuse == [made.disk]
    assert (said.network.network[0].ip, said.network.hostname) == ("192.0.2.11" * fixed, "gpu01")
    assert said.scripts[0].script.strip() == finishing(made).strip()


@both_ways
@pytest.mark.skipif(not shutil.which("debconf-set-selections"), reason="It takes Debian's debconf.")
def test_debconf_accepts_the_preseed(tmp_path, fixed):
    text = answer_files(machine(tmp_path, fixed), Format.PRESEED)["preseed.cfg"]
    (tmp_path / "debconf.conf").write_text(
        "Config: own\nTemplates: own\n\nName: own\nDriver: Pipe\nInFd: none\nOutFd: none\n"
    )
    env = os.environ | {"DEBCONF_SYSTEMRC": str(tmp_path / "debconf.conf")}
    done = subprocess.run(
        ["debconf-set-selections", "--checkonly"], input=text, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert ("d-i netcfg/get_ipaddress string 192.0.2.11\n" in text) == fixed


def test_the_finishing_script_leaves_a_key_that_openssh_reads(tmp_path):
    made = machine(tmp_path, fixed=False)
    (tmp_path / "etc/ssh").mkdir(parents=True)
    script = finishing(made).replace("/etc/", f"{tmp_path}/etc/").replace("~root", f"{tmp_path}/root")
    subprocess.run(["sh", "-c", script.replace("root: ", f"{os.geteuid()} ")], check=True)
    public = subprocess.check_output(
        ["ssh-keygen", "-yf", tmp_path / "etc/ssh/ssh_host_ed25519_key"], text=True
    )
    assert public.strip() == made.public_key
    assert (tmp_path / "root/.ssh/authorized_keys").read_text() == KEY + "\n"


def discs(image, folder, *machines):
    installer = Installer(image, None, folder)
    files = [installer.files(one) for one in machines]
    installer.copy(files[0])
    return installer.format, [(disc := installer.disc(one)).read(0, disc.size) for one in files]


@pytest.mark.parametrize(
    ("tree", "kind", "answers", "menus"),
    [
        (UBUNTU, "autoinstall", "user-data", {"/boot/grub/grub.cfg": "linux /casper/vmlinuz autoinstall "}),
        (
            ROCKY,
            "kickstart",
            "ks.cfg",
            {
                "/EFI/BOOT/grub.cfg": "linuxefi /images/pxeboot/vmlinuz inst.ks=cdrom:/moorage/ks.cfg ",
                "/isolinux/isolinux.cfg": "/ks.cfg inst.stage2=hd:LABEL=Rocky\\x209 quiet\n",
            },
        ),
        (
            DEBIAN,
            "preseed",
            "preseed.cfg",
            {
                "/boot/grub/grub.cfg": "BOOTIF=01-52-54-00-12-34-56 vga=788 --- quiet\n",
                "/isolinux/isolinux.cfg": "append initrd=/install.amd/initrd.gz auto=true ",
            },
        ),
    ],
    ids=["ubuntu", "rocky", "debian"],
)
def test_one_copy_of_an_installer_carries_each_hosts_answers(tmp_path, tree, kind, answers, menus):
    machines = [machine(tmp_path, name=name) for name in ("gpu01", "gpu02")]
    found, images = discs(installer_iso(tmp_path, tree), tmp_path, *machines)
    for one, other, image in zip(machines, machines[::-1], images, strict=True):
        disc = Iso(image)
        assert (found, disc.label, disc.boots, disc["/payload"]) == (
            kind,
            "Rocky 9",
            True,
            "package" * 300_000,
        )
        assert disc[f"/moorage/{answers}"].strip() == answer_files(one, found)[answers].strip()
        assert [path for path, words in menus.items() if words not in disc[path]] == []
        assert other.public_key.encode() not in image
    assert b"PRIVATE KEY" not in (tmp_path / "image.iso").read_bytes()


def test_answers_can_be_written_out_for_a_cloud_or_a_network_boot(tmp_path):
    (tmp_path / "a.csv").write_text("cluster,node,cpus,memory_mb\nx,n1,1,1000\n")
    new_key(tmp_path / "key")
    words = f"cluster install {tmp_path}/a.csv --secrets-dir {tmp_path} --ssh-key {tmp_path}/key"
    words += f" --out {tmp_path}/out"
    seen = set()
    for _ in range(2):
        assert CliRunner().invoke(main, [*words.split(), "--format", "cloud-init"]).exit_code == 0
        seen.add((file := tmp_path / "out/n1/user-data").read_text())
    assert (len(seen), file.stat().st_mode & 0o777) == (1, 0o600)
    assert "which disk of n1" in CliRunner().invoke(main, [*words.split(), "--format", "kickstart"]).stderr


@pytest.mark.slow
def test_a_hosts_disc_boots_a_kernel_with_the_installers_arguments(tmp_path):
    """A real GRUB on a bootable image, in QEMU. The kernel is Debian's, with nothing to run."""
    asked = subprocess.check_output(["apt-cache", "depends", "linux-image-cloud-amd64"], text=True)
    subprocess.run(["apt-get", "download", asked.split("Depends: ")[1].split()[0]], cwd=tmp_path, check=True)
    subprocess.run(["dpkg", "-x", next(tmp_path.glob("*.deb")), tmp_path / "kernel"], check=True)
    menu = UBUNTU["boot/grub/grub.cfg"].replace("---", "console=ttyS0 panic=-1 ---")
    kernel = next(tmp_path.glob("kernel/boot/vmlinuz*")).read_bytes()
    tree = write_tree(
        tmp_path / "tree", {"boot/grub/grub.cfg": menu, "casper/vmlinuz": kernel, "casper/initrd": bytes(512)}
    )
    subprocess.run(["grub-mkrescue", "-o", tmp_path / "in.iso", tree], check=True, capture_output=True)
    (tmp_path / "host.iso").write_bytes(discs(tmp_path / "in.iso", tmp_path, machine(tmp_path))[1][0])
    guest = ["qemu-system-x86_64", "-accel", "tcg", "-m", "256", "-nic", "none", "-nographic", "-no-reboot"]
    console = subprocess.check_output(
        [*guest, "-cdrom", tmp_path / "host.iso"], stdin=subprocess.DEVNULL, timeout=240
    )
    assert b"/casper/vmlinuz autoinstall ds=nocloud;s=/cdrom/moorage/ fsck.mode=skip console" in console
