"""The files that answer an installer's questions. Each leaves a host that the deployment can log in to."""

import shlex
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Interface
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import yaml

from federation.provisioning.inventory import Host, Inventory
from federation.provisioning.metal.settings import Format, InstallError, Settings

FOLDER = "moorage"  # on an installer's image
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"


@dataclass(frozen=True, slots=True)
class Machine:
    """One host, as it is to be installed."""

    inventory: Inventory
    host: Host
    settings: Settings
    private_key: str = field(repr=False)
    public_key: str

    @property
    def user(self) -> str:
        return self.inventory.ssh_user

    @property
    def uid(self) -> int:
        uids = dict(self.inventory.users)
        return uids.get(self.user) or next(uid for uid in count(1000) if uid not in uids.values())

    @property
    def disk(self) -> str:
        if not (disk := self.host.disk or self.settings.disk):
            advice = "Give it `disk` in the inventory, or give --disk"
            raise InstallError(f"Nothing says which disk of {self.host.name} to wipe. {advice}.")
        return disk

    @property
    def address(self) -> IPv4Interface | None:
        """None for DHCP."""
        host, subnet = self.host, self.settings.subnet
        if subnet is None or host.cloud:
            return None
        try:
            inside = IPv4Address(host.address) in subnet
        except ValueError:
            inside = False
        if not inside or not host.mac:
            raise InstallError(
                f"With --subnet, {host.name} needs an address in {subnet}, and its port's mac."
            )
        return IPv4Interface(f"{host.address}/{subnet.prefixlen}")


def _yaml(document: object) -> str:
    return yaml.safe_dump(document, sort_keys=False, width=4096)


def _netplan(machine: Machine) -> dict[str, Any]:
    settings, mac = machine.settings, machine.host.mac
    port: dict[str, Any] = {"match": {"macaddress": mac}}
    if machine.address:
        port["addresses"] = [str(machine.address)]
        if settings.gateway:
            port["routes"] = [{"to": "0.0.0.0/0", "via": str(settings.gateway)}]
        if settings.dns:
            port["nameservers"] = {"addresses": list(map(str, settings.dns))}
    else:
        port |= {"dhcp4": True, "dhcp-identifier": "mac"}  # as a DHCP server's reservations know it
    return {"version": 2, "ethernets": {"management": port}}


def _cloud_config(machine: Machine) -> dict[str, Any]:
    user: dict[str, Any] = {
        "name": machine.user,
        "ssh_authorized_keys": list(machine.settings.authorized_keys),
    }
    if machine.user != "root":
        user |= {"uid": machine.uid, "shell": "/bin/bash", "sudo": "ALL=(ALL) NOPASSWD:ALL"}
    return {
        "hostname": machine.host.name,
        "users": [user],
        "disable_root": machine.user != "root",
        "ssh_pwauth": False,
        "ssh_keys": {"ed25519_private": machine.private_key, "ed25519_public": machine.public_key},
    }


def _seed(machine: Machine, document: dict[str, Any]) -> dict[str, str]:
    # cloud-init runs again for a new id, and a new key is a new installation.
    identity = f"{machine.host.name}-{machine.public_key[-12:].encode().hex()}"
    return {
        "user-data": "#cloud-config\n" + _yaml(document),
        "meta-data": _yaml({"instance-id": identity, "local-hostname": machine.host.name}),
    }


def _cloud_init(machine: Machine) -> dict[str, str]:
    files = _seed(machine, _cloud_config(machine))
    if machine.address or machine.host.mac:
        files["network-config"] = _yaml(_netplan(machine))
    return files


def _autoinstall(machine: Machine) -> dict[str, str]:
    disk = machine.disk
    answers: dict[str, Any] = {
        "version": 1,
        "locale": "en_US.UTF-8",
        "refresh-installer": {"update": False},
        "ssh": {"install-server": True, "allow-pw": False},
        "storage": {"layout": {"name": "direct", "match": {"path": disk}}},
        "user-data": _cloud_config(machine),
        "shutdown": "poweroff",
    }
    if disk.startswith("/dev/disk/"):  # it matches only the kernel's names, and reads its answers again
        resolve = f'disk=$(readlink -e {disk}) && sed -i "s|path: {disk}|path: $disk|" /autoinstall.yaml'
        answers["early-commands"] = [resolve]
    if machine.address or machine.host.mac:
        answers["network"] = _netplan(machine)
    if mirror := machine.settings.mirror:
        answers["apt"] = {"geoip": False, "primary": [{"arches": ["default"], "uri": mirror}]}
    return _seed(machine, {"autoinstall": answers})


def finishing(machine: Machine) -> str:
    """A script for the new system's root, where there is no cloud-init to do this."""
    user = machine.user
    keys = " ".join(map(shlex.quote, machine.settings.authorized_keys))
    lines = [
        "set -eu",
        "umask 077",
        f"printf %s {shlex.quote(machine.private_key)} >{HOST_KEY}",
        f"echo {shlex.quote(machine.public_key)} >{HOST_KEY}.pub",
        f"chmod 644 {HOST_KEY}.pub",
        f"echo {machine.host.name} >/etc/hostname",
        "chmod 644 /etc/hostname",
    ]
    if user != "root":
        lines.append(f"useradd --create-home --shell /bin/bash --uid {machine.uid} {user}")
        lines.append(f"echo '{user} ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/moorage-install")
        lines.append("chmod 440 /etc/sudoers.d/moorage-install")
    lines += [
        f"mkdir -p ~{user}/.ssh",
        f"printf '%s\\n' {keys} >~{user}/.ssh/authorized_keys",
        f"chown -R {user}: ~{user}/.ssh",
    ]
    return "\n".join(lines) + "\n"


def _kickstart(machine: Machine) -> dict[str, str]:
    settings, disk = machine.settings, machine.disk
    network = [f"--device={machine.host.mac or 'link'}", f"--hostname={machine.host.name}"]
    if address := machine.address:
        network += ["--bootproto=static", f"--ip={address.ip}", f"--netmask={address.netmask}"]
        network += [f"--gateway={settings.gateway}"] * bool(settings.gateway)
        network += [f"--nameserver={','.join(map(str, settings.dns))}"] * bool(settings.dns)
    else:
        network.append("--bootproto=dhcp")
    lines = [
        "text",
        f"url --url={shlex.quote(settings.mirror)}" if settings.mirror else "cdrom",
        "lang en_US.UTF-8",
        "keyboard us",
        "timezone Etc/UTC --utc",
        f"network {' '.join(network)} --onboot=yes --activate",
        "rootpw --lock",
        "firewall --disabled",  # Slurm, srun and MPI listen on ports of their own choosing
        f"ignoredisk --only-use={disk}",
        f"clearpart --all --initlabel --drives={disk}",
        "autopart --type=plain --nohome --noswap",
        f"bootloader --boot-drive={disk}",
        "services --enabled=sshd",
        "poweroff",
        "%packages\n@core\nopenssh-server\npython3\nsudo\n%end",
        f"%post --erroronfail\n{finishing(machine)}%end",
    ]
    return {"ks.cfg": "\n".join(lines) + "\n"}


def _preseed(machine: Machine) -> dict[str, str]:
    settings, name = machine.settings, machine.host.name
    found = f'disk=$(readlink -f {machine.disk}); debconf-set partman-auto/disk "$disk"'
    script = f"/cdrom/{FOLDER}/finish.sh"
    answers = {
        "debian-installer/locale string": "en_US.UTF-8",
        "keyboard-configuration/xkb-keymap select": "us",
        "netcfg/choose_interface select": "auto",
        "netcfg/get_hostname string": name,
        "netcfg/hostname string": name,
        "netcfg/get_domain string": "",
        "time/zone string": "Etc/UTC",
        "passwd/root-password-crypted password": "*",
        "passwd/make-user boolean": "false",
        "partman/early_command string": f'{found}; debconf-set grub-installer/bootdev "$disk"',
        "partman-auto/method string": "regular",
        "partman-auto/choose_recipe select": "atomic",
        "partman/choose_partition select": "finish",
        "apt-setup/use_mirror boolean": "true",
        "apt-setup/cdrom/set-first boolean": "false",
        "apt-setup/disable-cdrom-entries boolean": "true",
        "tasksel/first multiselect": "standard",
        "pkgsel/include string": "openssh-server python3 sudo",
        "preseed/late_command string": f"chroot /target sh -s <{script}",
        "finish-install/reboot_in_progress note": "",
    }
    agreed = (
        "partman-lvm/device_remove_lvm partman-lvm/confirm partman-lvm/confirm_nooverwrite "
        "partman-md/device_remove_md partman-partitioning/confirm_write_new_label partman/confirm "
        "partman/confirm_nooverwrite partman-efi/non_efi_system grub-installer/only_debian "
        "grub-installer/with_other_os debian-installer/exit/poweroff"
    )
    answers |= {f"{question} boolean": "true" for question in agreed.split()}
    if address := machine.address:
        answers |= {
            "netcfg/disable_autoconfig boolean": "true",
            "netcfg/get_ipaddress string": str(address.ip),
            "netcfg/get_netmask string": str(address.netmask),
            "netcfg/get_gateway string": str(settings.gateway or "none"),
            "netcfg/get_nameservers string": " ".join(map(str, settings.dns)),
            "netcfg/confirm_static boolean": "true",
        }
    if settings.mirror:
        url = urlsplit(settings.mirror)
        answers |= {
            "mirror/country string": "manual",
            "mirror/protocol string": url.scheme,
            f"mirror/{url.scheme}/hostname string": url.netloc,
            f"mirror/{url.scheme}/directory string": url.path or "/",
        }
    text = "".join(f"d-i {question} {answer}\n" for question, answer in answers.items())
    return {"preseed.cfg": text, "finish.sh": finishing(machine)}


WRITERS = {
    Format.AUTOINSTALL: _autoinstall,
    Format.KICKSTART: _kickstart,
    Format.PRESEED: _preseed,
    Format.CLOUD_INIT: _cloud_init,
}


def answer_files(machine: Machine, kind: Format) -> dict[str, str]:
    """By name. They hold the host's private key."""
    return WRITERS[kind](machine)


def kernel_arguments(machine: Machine, kind: Format) -> list[str]:
    """Those with which the installer finds its answers, and asks nobody."""
    if kind == Format.AUTOINSTALL:
        return ["autoinstall", f"ds=nocloud;s=/cdrom/{FOLDER}/", "fsck.mode=skip"]
    if kind == Format.KICKSTART:
        return [f"inst.ks=cdrom:/{FOLDER}/ks.cfg"]
    port = [f"BOOTIF=01-{machine.host.mac.replace(':', '-')}"] * bool(machine.host.mac)
    return ["auto=true", "priority=critical", f"preseed/file=/cdrom/{FOLDER}/preseed.cfg", *port]
