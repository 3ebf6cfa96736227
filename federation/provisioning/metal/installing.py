"""Which hosts to install, with whose consent, and all of them at once."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from federation.adoption.keys import fingerprint
from federation.hardware.access import Access, Address
from federation.hardware.bmc import BmcError
from federation.provisioning.inventory import Host, Inventory
from federation.provisioning.metal.answers import Machine, answer_files
from federation.provisioning.metal.booting import Boot, offered_key
from federation.provisioning.metal.discs import Installer
from federation.provisioning.metal.media import Media
from federation.provisioning.metal.records import Record, Stage, locked
from federation.provisioning.metal.settings import AT_ONCE, Format, InstallError, Settings

Say = Callable[[str, str], None]  # a host's name, and a sentence
Work = Sequence[tuple[Host, Record]]
BMC_SECONDS = 60  # some answer a request to insert only once they have mounted the image


def _machine(inventory: Inventory, host: Host, record: Record, settings: Settings) -> Machine:
    return Machine(inventory, host, settings, record.private_key, record.public_key)


def _check_reinstall(inventory: Inventory, names: Collection[str]) -> None:
    hosts = {host.name: host for host in inventory.hosts}
    for name in names:
        if name not in hosts or not hosts[name].bmc:
            raise InstallError(f"--reinstall names {name}, but the inventory has no such host with a bmc.")
        if hosts[name].host_key:
            raise InstallError(
                f"{name} would get a new SSH key. Take its host_key out of the inventory first."
            )


def _survey(
    inventory: Inventory, settings: Settings, reinstall: Collection[str], known: Collection[str], say: Say
) -> tuple[dict[str, Record], Work]:
    """The records of the hosts that are installed, and the hosts that are to be."""
    hosts = [host for host in inventory.hosts if not host.host_key]
    records = {host.name: Record.kept(settings.folder, host.name) for host in hosts}
    installed = {
        name: record for name, record in records.items() if record and record.stage == Stage.INSTALLED
    }
    installed = {name: record for name, record in installed.items() if name not in reinstall}
    unknown = [host for host in hosts if host.name not in installed and (host.bmc or records[host.name])]
    with ThreadPoolExecutor(settings.at_once) as pool:
        offers = list(pool.map(offered_key, unknown))
    work = []
    for host, offer in zip(unknown, offers, strict=True):
        record = records[host.name]
        if host.name in reinstall:
            work.append((host, Record.fresh(settings.folder, host.name)))
        elif record and record.stage != Stage.NEW and host.bmc:
            work.append((host, record))
        elif record and offer == record.public_key:  # from answers that were written to files
            installed[host.name] = record
        elif host.bmc and (offer or host.name in known):
            say(
                host.name, f"It runs a system already, and is left alone. To wipe it: --reinstall {host.name}"
            )
        elif host.bmc:
            work.append((host, record or Record.fresh(settings.folder, host.name)))
    for host, _ in work:
        if Address.parse(host.bmc).scheme == "ipmi":
            raise InstallError(f"IPMI has no virtual media. Give {host.name} its BMC's https:// address.")
    return installed, work


def _boot_all(
    work: Work, files: Mapping[str, Mapping[str, bytes]], installer: Installer, settings: Settings, say: Say
) -> None:
    from federation.hardware.drivers import open_bmc  # sushy is slow to load

    stopped = threading.Event()

    def boot(host: Host, record: Record) -> str:
        path, address = f"/{record.token}/{host.name}.iso", Address.parse(host.bmc)
        media.discs[path] = installer.disc(files[host.name])
        bmc = open_bmc(
            Access(address, settings.login, host.bmc_fingerprint, settings.verify_bmcs, BMC_SECONDS)
        )
        try:
            Boot(
                host=host,
                record=record,
                bmc=bmc,
                url=media.origin + path,
                wipes=installer.format != Format.CLOUD_INIT,
                was_fetched=lambda: path in media.fetched,
                deadline=time.monotonic() + settings.seconds,
                stopped=stopped,
                say=lambda words: say(host.name, words),
            ).run()
        except (BmcError, InstallError) as error:
            say(host.name, words := str(error).replace(record.token, "***"))
            return f"{host.name}: {words}"
        finally:
            media.discs.pop(path, None)
            bmc.close()
        say(host.name, f"It is installed. Its SSH key is {fingerprint(record.public_key)}.")
        return ""

    with Media(settings, work[0][0].bmc) as media:
        installer.copy({path for of_host in files.values() for path in of_host})
        pool = ThreadPoolExecutor(settings.at_once)
        try:
            futures = [pool.submit(boot, host, record) for host, record in work]
            failures = [failure for future in futures if (failure := future.result())]
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
    if failures:
        raise InstallError("\n".join([f"{len(failures)} of {len(work)} hosts are not installed.", *failures]))


def install(
    inventory: Inventory,
    settings: Settings,
    *,
    consent: Callable[[Sequence[str]], None],
    reinstall: Collection[str] = (),
    known: Collection[str] = (),
    plan: bool = False,
    say: Say,
) -> Inventory:
    """Install each host that has a BMC and no system, and return the inventory with their SSH keys.

    `consent` is given the hosts that would be wiped, but for those in `reinstall`, and raises to refuse.
    Those in `known` have a system, even if they are silent now.
    """
    speaking = threading.Lock()

    def say_in_turn(name: str, words: str) -> None:
        with speaking:
            say(name, words)

    _check_reinstall(inventory, reinstall)
    with locked(settings.folder), tempfile.TemporaryDirectory(prefix="moorage-image-") as scratch:
        installed, work = _survey(inventory, settings, reinstall, known, say)
        if work:
            installer = Installer(settings.image, settings.format, Path(scratch))
            machines = [_machine(inventory, host, record, settings) for host, record in work]
            files = {machine.host.name: installer.files(machine) for machine in machines}
            for machine, (host, record) in zip(machines, work, strict=True):
                if record.stage != Stage.NEW:
                    say(host.name, "Its installation has begun, and is to be waited for.")
                elif installer.format == Format.CLOUD_INIT:
                    say(host.name, "It is to be restarted, and set up by cloud-init.")
                else:
                    say(
                        host.name,
                        f"Its disk {machine.disk} is to be wiped, and installed by {installer.format}.",
                    )
            asked = [
                host.name for host, record in work if record.stage == Stage.NEW and host.name not in reinstall
            ]
            if asked and not plan:
                consent(asked)
            if not plan:
                _boot_all(work, files, installer, settings, say_in_turn)
                installed |= {host.name: record for host, record in work}
        for record in installed.values():
            if record.stage != Stage.INSTALLED and not plan:
                record.reach(Stage.INSTALLED)
    pinned = {name: record.public_key for name, record in installed.items()}
    return replace(
        inventory, hosts=tuple(replace(h, host_key=pinned.get(h.name, h.host_key)) for h in inventory.hosts)
    )


def with_seeded_keys(inventory: Inventory, folder: Path) -> Inventory:
    """Hosts that an earlier command installed, or wrote answers for, get the keys that it gave them."""

    def pinned(host: Host) -> Host:
        record = None if host.host_key else Record.kept(folder, host.name)
        if record and (record.stage == Stage.INSTALLED or offered_key(host) == record.public_key):
            return replace(host, host_key=record.public_key)
        return host

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return replace(inventory, hosts=tuple(pool.map(pinned, inventory.hosts)))


def write_answers(inventory: Inventory, settings: Settings, out: Path) -> list[Path]:
    """For a network boot or a cloud's user data: a folder for each host that hasn't been installed."""
    with locked(settings.folder), tempfile.TemporaryDirectory(prefix="moorage-image-") as scratch:
        if not settings.format and not settings.image:
            raise InstallError(f"Give --format, as one of {', '.join(Format)}.")
        kind = settings.format or Installer(settings.image, None, Path(scratch)).format
        written = []
        for host in inventory.hosts:
            record = Record.kept(settings.folder, host.name) or Record.fresh(settings.folder, host.name)
            if host.host_key or record.stage != Stage.NEW:
                continue
            files = answer_files(_machine(inventory, host, record, settings), kind)
            record.reach(Stage.NEW)
            (out / host.name).mkdir(0o700, parents=True, exist_ok=True)
            for name, text in files.items():
                written.append(path := out / host.name / name)
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
                    file.write(text)
        return written
