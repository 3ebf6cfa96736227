"""`moorage cluster install`: an operating system for bare machines. It needs no server."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any

import click

from federation.hardware.access import Login
from federation.provisioning import deployed, keys, metal
from federation.provisioning.choices import DeployError
from federation.provisioning.inventory import Inventory
from federation.provisioning.reading import values
from federation.slurm import hostlist
from portal.cli.joining import secrets_option
from portal.cli.options import with_options
from portal.cli.output import json_option, plain, print_json, show_rows
from portal.cli.rendering import cluster_option, inventory_argument, load_inventory

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PUBLIC_KEY = re.compile(r"(?:ssh|ecdsa|sk)-[\w@.-]+ [A-Za-z0-9+/]{40,}=*", re.ASCII)


def _checked(read: Callable[[str], object], lead: str = "It must be ") -> Callable[..., object]:
    def check(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
        try:
            return read(text) if text else ""
        except ValueError as error:
            raise click.BadParameter(f"{lead}{error}.") from None

    return check


_names, _disk, _address = _checked(hostlist.expand, ""), _checked(values.disk), _checked(values.address)
_url = _checked(
    values.matching(r"https?://[\w.:\[\]-]+(/[\w./~%+-]*)?", "an http or https URL with no login")
)
install_options = with_options(  # their values are for `run_install`
    click.option("--image", type=FILE, help="The installer's ISO: Ubuntu Server, Debian, RHEL or Rocky."),
    click.option(
        "--format", "kind", type=click.Choice(list(map(str, metal.Format))), help="By default, the ISO's."
    ),
    click.option("--wipe", metavar="HOSTS", callback=_names, help="Consent to wipe these, as gpu[01-08]."),
    click.option(
        "--reinstall", metavar="HOSTS", callback=_names, help="Wipe these, though they have a system."
    ),
    click.option("--disk", metavar="DEVICE", callback=_disk, help="For hosts that name no disk."),
    click.option("--authorized-keys", type=FILE, help="Who may log in. By default, the .pub of --ssh-key."),
    click.option("--subnet", type=IPv4Network, metavar="CIDR", help="Fixed addresses in it, and no DHCP."),
    click.option("--gateway", type=IPv4Address, metavar="IP", help="With --subnet."),
    click.option("--dns", type=IPv4Address, metavar="IP", multiple=True, help="With --subnet."),
    click.option("--mirror", metavar="URL", callback=_url, help="Of the distribution's packages."),
    click.option("--bmc-ca-file", type=FILE, help="Trust these authorities for the BMCs' certificates."),
    click.option("--bmc-insecure", is_flag=True, help="Send the login to any certificate, or over HTTP."),
    click.option("--media-host", metavar="HOST", callback=_address, help="Where the BMCs reach this host."),
    click.option("--media-port", type=click.IntRange(0, 65535), default=8480, show_default=True),
    click.option("--media-certificate", type=FILE, help="With its key, to serve the images over HTTPS."),
    click.option("--install-minutes", type=click.FloatRange(0.01), default=60, help="For one host: 60."),
)


def installs_folder(secrets_dir: Path, cluster: str) -> Path:
    return secrets_dir / "installs" / cluster


def _authorized_keys(file: Path | None, ssh_key: Path | None) -> tuple[str, ...]:
    if not (file := file or (ssh_key and Path(f"{ssh_key}.pub"))):
        raise click.UsageError("Nobody could log in to the new systems. Give --ssh-key or --authorized-keys.")
    try:
        lines = [line.strip() for line in file.read_text("utf-8-sig", "replace").splitlines()]
    except OSError as error:
        raise click.ClickException(
            f"{file} can't be read: {error.strerror}. Give --authorized-keys."
        ) from None
    found = []
    for number, line in enumerate(lines, 1):
        if key := PUBLIC_KEY.match(line):
            found.append(key[0])
        elif line and not line.startswith("#"):
            raise click.ClickException(f"Line {number} of {file} must be a public key, as in a .pub file.")
    if not found:
        raise click.ClickException(f"{file} holds no public key.")
    return tuple(found)


def _settings(
    inventory: Inventory, secrets_dir: Path, ssh_key: Path | None, given: dict[str, Any]
) -> metal.Settings:
    subnet, gateway, insecure = given["subnet"], given["gateway"], given["bmc_insecure"]
    if (gateway or given["dns"]) and not subnet:
        raise click.UsageError("--gateway and --dns need --subnet. Without it, DHCP gives all three.")
    if gateway and gateway not in subnet:
        raise click.UsageError(f"The gateway {gateway} is outside {subnet}.")
    user, password = os.environ.get("BMC_USER", ""), os.environ.get("BMC_PASSWORD", "")
    return metal.Settings(
        folder=installs_folder(secrets_dir, inventory.cluster),
        authorized_keys=_authorized_keys(given["authorized_keys"], ssh_key),
        format=metal.Format(given["kind"]) if given["kind"] else None,
        login=Login(user, password, allow_http=insecure, ca_file=str(given["bmc_ca_file"] or "")),
        verify_bmcs=not insecure,
        seconds=given["install_minutes"] * 60,
        **{name: given[name] for name in ("image", "disk", "mirror", "subnet", "gateway", "dns")},
        **{name: given[name] for name in ("media_host", "media_port", "media_certificate")},
    )


def run_install(
    inventory: Inventory,
    say: Callable[[str, str], None],
    *,
    secrets_dir: Path,
    ssh_key: Path | None = None,
    plan: bool = False,
    **options: Any,
) -> Inventory:
    """The inventory with the new systems' SSH keys. With `plan`, it only says what it would do."""

    def consent(names: Sequence[str]) -> None:
        if not set(names) <= set(options["wipe"]):
            listed = hostlist.compress(names)
            if not sys.stdin.isatty():
                raise click.ClickException(f"Nothing was changed. To go on, give --wipe '{listed}'.")
            asking = f"What is on {listed} will be lost. To go on, type the cluster's name"
            if click.prompt(asking, err=True).strip() != inventory.cluster:
                raise click.ClickException("That is not its name. Nothing was changed.")

    settings, again = _settings(inventory, secrets_dir, ssh_key, options), options["reinstall"] or ()
    folder = deployed.folder_of(secrets_dir, inventory.cluster)
    try:
        deployed.check_wiping(deployed.recall(folder), again)
        known = keys.read_pins(folder)  # a deployment has reached these, and one may be switched off now
        return metal.install(
            inventory, settings, consent=consent, reinstall=again, known=known, plan=plan, say=say
        )
    except (metal.InstallError, DeployError, OSError) as error:
        raise click.ClickException("\n".join(map(plain, str(error).splitlines()))) from None


@click.command()
@inventory_argument
@cluster_option
@secrets_option
@click.option("--ssh-key", type=FILE, help="The private key with which you will deploy.")
@install_options
@click.option("--plan", is_flag=True, help="Say what would be wiped, and change nothing.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Only write the answers there.")
@json_option
def install(
    file: Path,
    cluster: str,
    secrets_dir: Path,
    ssh_key: Path | None,
    plan: bool,
    out: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Install an operating system on each host that has a BMC and no system, by Redfish virtual media.

    The BMCs' login is in BMC_USER and BMC_PASSWORD.
    """
    inventory = load_inventory(file, cluster)
    if out and plan:
        raise click.UsageError("Give only one of --out and --plan.")
    if out:
        try:
            written = metal.write_answers(inventory, _settings(inventory, secrets_dir, ssh_key, options), out)
        except (metal.InstallError, OSError) as error:
            raise click.ClickException(plain(error)) from None
        if as_json:
            print_json({"files": list(map(str, written))})
        else:
            click.echo("\n".join(map(str, written)) or "Every host is installed already.")
        return

    def say(name: str, words: str) -> None:
        click.echo(f"{name}: {plain(words)}", err=True)

    done = run_install(inventory, say, secrets_dir=secrets_dir, ssh_key=ssh_key, plan=plan, **options)
    rows = [{"name": host.name, "host_key": host.host_key or None} for host in done.hosts]
    show_rows(rows, ("name", "host_key"), as_json)
