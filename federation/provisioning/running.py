"""Bringing hosts to what an inventory says, with Ansible."""

import fcntl
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import psutil

from federation.adoption.keys import fingerprint
from federation.provisioning import choices as chosen
from federation.provisioning import keys, variables
from federation.provisioning.choices import DeployError
from federation.provisioning.events import Event, Listener
from federation.provisioning.inventory import Host, Inventory

__all__ = ["DeployError", "Event", "Result", "run"]

PROJECT = Path(__file__).with_name("ansible")
FORKS = 32


@dataclass(frozen=True, slots=True)
class Result:
    ok: bool
    changed: int
    access: dict[str, object]  # the values of the access file


def run(
    inventory: Inventory,
    *,
    folder: Path,
    ssh_key: Path | None,
    serving_user: str,
    plan: bool,
    removed: Sequence[Host] = (),
    trust_new_keys: bool = False,
    on_event: Callable[[Event], None],
) -> Result:
    """Every step first looks at its host, so the same call resumes a run that failed.

    The site's choices, such as its repositories, are read from choices.yaml in the folder."""
    _require_programs(ssh_key)
    folder = folder.resolve()
    removed = [host for host in removed if all(host.name != kept.name for kept in inventory.hosts)]
    with _locked(folder), tempfile.TemporaryDirectory(prefix="moorage-deploy-", dir="/tmp") as scratch:
        choices = chosen.read_choices(folder / chosen.FILE)
        if inventory.kubernetes and not (folder / "guard.json").is_file():
            raise DeployError(
                f"Nodes that can be lent need {folder}/guard.json, without which each job would drain "
                "its node. Write it with `moorage kubernetes guard`, or set kubernetes to false."
            )
        keys.make_secrets(folder)
        if inventory.live:
            keys.prepare_live_moves(folder)
        addresses = _resolve(inventory.hosts)
        pins = _pin(inventory.hosts, folder, trust_new_keys)
        pins |= {host.name: _bare(host.host_key) for host in removed if host.host_key}
        keys.write_pins(folder, pins)
        for host in *inventory.hosts, *removed:
            if host.name not in pins:
                on_event(Event(host.name, "Connect", "skipped", "Its SSH host key is not known."))
        groups = variables.groups(
            inventory,
            choices=choices,
            folder=folder,
            serving_user=serving_user,
            pins=pins,
            addresses=addresses,
            removed=removed,
        )
        (Path(scratch) / "hosts.yaml").write_text(variables.dump(groups))
        # ssh would split the folder's path at spaces, and expand its percent signs.
        shutil.copy(folder / keys.KNOWN_HOSTS, scratch)
        if ssh_key:
            (Path(scratch) / "key").symlink_to(ssh_key.resolve())
        optional = {host.name for host in removed} | {host.name for host in inventory.hosts if host.cloud}
        listener = Listener(on_event, optional, (folder / keys.PASSWORD).read_text())
        ok = _play(Path(scratch), plan, listener)
        if ok and not plan and removed:
            # A machine that comes back may have been installed again.
            keys.write_pins(folder, {h.name: pins[h.name] for h in inventory.hosts if h.name in pins})
        return Result(ok, listener.changed, variables.access(inventory, choices, folder, pins))


def _require_programs(ssh_key: Path | None) -> None:
    try:
        import ansible_runner  # noqa: F401
    except ImportError:
        raise DeployError("Deploying needs Ansible. In the checkout, run: pip install '.[deploy]'") from None
    if not shutil.which("ssh"):
        raise DeployError("Deploying needs OpenSSH's client. Install it on this host.")
    if ssh_key and not (ssh_key.is_file() and os.access(ssh_key, os.R_OK)):
        raise DeployError(f"{ssh_key} can't be read. Name the private key that opens the hosts.")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise DeployError(f"{folder} can't be used: {error.strerror}.") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DeployError("Another deployment of this cluster is running. Wait for it to end.") from None
        yield
    finally:
        os.close(descriptor)


def _resolve(hosts: Sequence[Host]) -> dict[str, str]:
    addresses = {}
    for host in hosts:
        name = host.address or host.name
        try:
            addresses[host.name] = name if variables.is_ip(name) else _look_up(name)
        except (OSError, UnicodeError):
            if not host.cloud:
                raise DeployError(
                    f"{name} does not resolve. Give {host.name} an address in the inventory."
                ) from None
            continue
        if len(hosts) > 1 and name != addresses[host.name] and ip_address(addresses[host.name]).is_loopback:
            raise DeployError(
                f"Here {name} is {addresses[host.name]}, at which no other host can reach it. "
                f"Give {host.name} an address in the inventory."
            )
    return addresses


def _look_up(name: str) -> str:
    """The same one each time, and IPv4 if there is one."""
    return min((row[0], str(row[4][0])) for row in socket.getaddrinfo(name, None))[1]


def _bare(key: str) -> str:
    return " ".join(key.split()[:2])


def _pin(hosts: Sequence[Host], folder: Path, trust_new_keys: bool) -> dict[str, str]:
    pins = keys.read_pins(folder) | {host.name: _bare(host.host_key) for host in hosts if host.host_key}
    new = [host for host in hosts if host.name not in pins]
    with ThreadPoolExecutor(FORKS) as pool:
        offered = list(pool.map(lambda host: keys.scan(host.address or host.name, host.ssh_port), new))
    if silent := [host.name for host, key in zip(new, offered, strict=True) if not key and not host.cloud]:
        raise DeployError(
            f"No SSH server answers on {', '.join(silent)}. Check the address and ssh_port of each."
        )
    found = {host.name: key for host, key in zip(new, offered, strict=True) if key}
    if found and not trust_new_keys:
        listed = "".join(f"\n  {name} {fingerprint(key)}" for name, key in found.items())
        raise DeployError(
            "These hosts' SSH keys are new. Give each its host_key in the inventory, or compare them "
            f"with the hosts' own and pass --trust-new-keys.{listed}"
        )
    return pins | found


def environment(scratch: Path) -> dict[str, str]:
    """Neither this host's ansible.cfg nor its SSH configuration is read."""
    options = {
        "BatchMode": "yes",
        "ControlMaster": "auto",
        "ControlPersist": "60",
        "GlobalKnownHostsFile": "/dev/null",
        "ServerAliveInterval": "15",
        "StrictHostKeyChecking": "yes",
        "UpdateHostKeys": "no",
        "UserKnownHostsFile": scratch / keys.KNOWN_HOSTS,
    }
    if (scratch / "key").exists():
        options |= {"IdentitiesOnly": "yes", "IdentityFile": scratch / "key"}
    return {
        "PATH": f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}",
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_CONFIG": str(PROJECT / "ansible.cfg"),
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
        "PYTHONWARNINGS": "ignore",
        "ANSIBLE_VERBOSITY": "0",
        "ANSIBLE_HOME": str(scratch / "home"),
        "ANSIBLE_HOST_KEY_CHECKING": "true",  # ansible-runner would turn it off
        "ANSIBLE_SSH_ARGS": shlex.join(["-F", "/dev/null", *(f"-o{n}={v}" for n, v in options.items())]),
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(scratch / "sockets"),
    }


def _play(scratch: Path, plan: bool, listener: Listener) -> bool:
    import ansible_runner

    try:
        done = ansible_runner.run(
            private_data_dir=str(scratch),
            project_dir=str(PROJECT),
            playbook="site.yml",
            inventory=str(scratch / "hosts.yaml"),
            cmdline="--check" if plan else None,
            forks=FORKS,
            envvars=environment(scratch),
            event_handler=listener,
            # Given this, ansible-runner leaves the process's signal handlers alone.
            cancel_callback=lambda: listener.error is not None,
            settings={"pexpect_timeout": 0.5, "suppress_output_file": True},
            suppress_env_files=True,
            quiet=True,
        )
    finally:
        _hang_up(scratch)
    if listener.error:
        raise listener.error
    if not listener.failures and not (listener.finished and done.rc == 0):
        raise DeployError(
            f"Ansible stopped with status {done.rc}. {listener.tidy(' '.join(listener.printed))}"
        )
    return not listener.failures


def _hang_up(scratch: Path) -> None:
    """After Ctrl-C, Ansible would go on: it has a terminal of its own."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(scratch / "hosts.yaml") in child.cmdline():
                child.terminate()
                child.wait(10)
    for path in scratch.glob("sockets/*"):
        subprocess.run(["ssh", "-F", "/dev/null", "-S", str(path), "-O", "exit", "host"], capture_output=True)
