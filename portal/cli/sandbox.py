"""`moorage sandbox`: a whole site on this machine."""

import contextlib
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from portal.cli.output import json_option, print_fields, print_json, print_table, show_row
from portal.sandbox import backups
from portal.sandbox.application import Process
from portal.sandbox.bmc.state import FAULTS, Hardware
from portal.sandbox.errors import SandboxError
from portal.sandbox.fetcher import FAILED, FETCHING, READY
from portal.sandbox.fleet import GPUS_PER_NODE, PORT_COUNT
from portal.sandbox.folder import DEFAULT_PORT
from portal.sandbox.lifecycle import Sandbox
from portal.sandbox.ports import HOST
from portal.sandbox.slurm_conf import unix_user

DEFAULT_FOLDER = "~/.local/share/moorage/sandbox"
DOWNLOADS = {
    FETCHING: "The model smollm2 is being fetched in the background. {}",
    READY: "The model smollm2 loads on its first request",
    FAILED: "The model smollm2 can't run yet, though all else works. {}",
}

dir_option = click.option(
    "--dir",
    "path",
    type=click.Path(path_type=Path),
    envvar="MOORAGE_SANDBOX_DIR",
    default=DEFAULT_FOLDER,
    help=f"The sandbox's folder. Default: $MOORAGE_SANDBOX_DIR, or {DEFAULT_FOLDER}.",
)


@click.group()
def sandbox() -> None:
    """Run Moorage and three real Slurm clusters on this machine."""


@sandbox.command()
@dir_option
@click.option(
    "--port",
    type=click.IntRange(1024, 65536 - PORT_COUNT),
    help=f"The first of {PORT_COUNT} ports. Default: the one that the folder last used, or {DEFAULT_PORT}.",
)
@click.option("--detach", is_flag=True, help="Return once it is up, and leave it running.")
@json_option
def up(path: Path, port: int | None, detach: bool, as_json: bool) -> None:
    """Start the sandbox, and show its addresses and logins."""
    with _opened(path) as box:
        watch = box.up(port, detach)
        try:
            _show(box, as_json)
            _say("\nPress Ctrl-C to stop it." if watch else f"\nTo stop it: {_command(box, 'down')}")
        finally:
            # Even with nobody left to read the output, a signal must still stop everything.
            if watch:
                box.watch()


@sandbox.command()
@dir_option
@json_option
def down(path: Path, as_json: bool) -> None:
    """Stop the sandbox and its jobs. Its data stays."""
    with _opened(path) as box:
        box.down()
    if as_json:
        print_json({"dir": str(box.folder.path), "running": False})


@sandbox.command()
@dir_option
@json_option
def info(path: Path, as_json: bool) -> None:
    """Show the sandbox's addresses, logins and clusters."""
    with _opened(path) as box:
        _show(box, as_json)


@sandbox.command()
@click.argument("part")
@click.option("--kill", is_flag=True, help="Give it no chance to shut down cleanly.")
@dir_option
@json_option
def stop(part: str, kill: bool, path: Path, as_json: bool) -> None:
    """Stop one PART: web, gateway, workers, hub, oidc, bmc, postgres, redis or cluster:NAME."""
    with _opened(path) as box:
        box.stop_part(part, kill)
    _show_part(part, False, as_json)


@sandbox.command()
@click.argument("part")
@dir_option
@json_option
def start(part: str, path: Path, as_json: bool) -> None:
    """Start one PART again: web, gateway, workers, hub, oidc, bmc, postgres, redis or cluster:NAME."""
    with _opened(path) as box:
        box.start_part(part)
    _show_part(part, True, as_json)


@sandbox.command()
@click.argument("node")
@click.argument("kind", type=click.Choice([*FAULTS, "clear"]), metavar="KIND")
@click.option("--gpu", type=click.IntRange(0, GPUS_PER_NODE - 1), help="The GPU that has it.")
@click.option("--code", type=click.IntRange(1, 999), help="The Xid. Default: 79.")
@dir_option
@json_option
def fault(node: str, kind: str, gpu: int | None, code: int | None, path: Path, as_json: bool) -> None:
    """Give a NODE's emulated hardware a fault, or clear them all.

    A power cycle ends critical, xid, ecc and missing-gpu. Only clear ends persistent, warning, hot,
    idle and silent.
    """
    with _opened(path) as box:
        box.inject(node, kind, gpu, code)
        facts = _hardware(box.stack().hardware[node].read())
    if as_json:
        print_json({"node": node, **facts})
    else:
        click.echo(f"{node} is {_in_words(facts)}")


@sandbox.command()
@click.argument("folder", type=click.Path(path_type=Path))
@dir_option
@json_option
def backup(folder: Path, path: Path, as_json: bool) -> None:
    """Back its database and its keys up, into a new FOLDER."""
    with _opened(path) as box:
        facts = backups.back_up(box, folder)
    show_row(facts, list(facts), as_json)


@sandbox.command()
@click.argument("folder", type=click.Path(path_type=Path))
@dir_option
@click.option("--port", type=click.IntRange(1024, 65536 - PORT_COUNT), help="As for up.")
@json_option
def restore(folder: Path, path: Path, port: int | None, as_json: bool) -> None:
    """Make a new sandbox from the backup in FOLDER."""
    with _opened(path) as box:
        facts = backups.restore(box, folder, port)
    show_row(facts, list(facts), as_json)
    _say(f"\nTo start it: {_command(box, 'up')}")


@sandbox.command()
@dir_option
@json_option
def doctor(path: Path, as_json: bool) -> None:
    """Run `moorage doctor` with the sandbox's settings."""
    with _opened(path) as box:
        arguments = ["portal.cli", "doctor", *["--json"] * as_json]
        process = Process(box.folder.root, "doctor", arguments, box.stack().migrate.settings)
        done = subprocess.run(process.command, env=process.environment())
    raise SystemExit(done.returncode)


def _hardware(hardware: Hardware) -> dict[str, Any]:
    kept = {name: getattr(hardware, name) for name in ("cycles", "faults", "cap_watts")}
    return {"power": "on" if hardware.on else "off", **kept}


def _in_words(facts: dict[str, Any]) -> str:
    faults = [f["kind"] if f["gpu"] is None else f"{f['kind']} on GPU {f['gpu']}" for f in facts["faults"]]
    return f"{facts['power']}. Its faults: {', '.join(faults) or 'none'}"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Sandbox]:
    try:
        yield Sandbox(path, _say)
    except SandboxError as error:
        raise click.ClickException(str(error)) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.ClickException(f"{error}. Check that {path} can be written, and has room.") from None


def _say(progress: str) -> None:
    # The terminal may have closed, and the sandbox must still be stopped.
    with contextlib.suppress(OSError):
        click.echo(progress, err=True)


def _command(box: Sandbox, action: str) -> str:
    is_default = box.folder.path == Path(DEFAULT_FOLDER).expanduser().resolve()
    return shlex.join(
        ["moorage", "sandbox", action, *([] if is_default else ["--dir", str(box.folder.path)])]
    )


def _describe(box: Sandbox) -> dict[str, Any]:
    stack = box.stack()
    running = stack.running()
    return {
        "dir": str(box.folder.path),
        "running": bool(running),
        "url": f"http://{HOST}:{stack.state.port}",
        "gateway_url": f"http://{HOST}:{stack.gateway_port}/v1",
        "hub_url": stack.hub.url if "hub" in stack.extras else None,
        "oidc_url": stack.provider.issuer if "oidc" in stack.extras else None,
        "bmc_url": stack.bmc.url,
        "staff_token": stack.state.staff_token,
        "password": stack.state.password,
        "logins": [asdict(login) for login in stack.state.logins],
        "unix_user": unix_user(),
        "secrets_dir": str(stack.joined.secrets),
        "clusters": {cluster.name: {"slurm_conf": str(cluster.slurm_conf)} for cluster in stack.clusters},
        "nodes": {name: _hardware(memory.read()) for name, memory in stack.hardware.items()},
        "parts": {name: set(services) <= set(running) for name, services in stack.parts.items()},
        "downloads": asdict(stack.fetcher.progress()),
    }


def _show(box: Sandbox, as_json: bool) -> None:
    facts = _describe(box)
    if as_json:
        print_json(facts)
        return
    if not facts["running"]:
        click.echo(f"The sandbox is down. To start it: {_command(box, 'up')}")
        return
    click.echo(f"\nMoorage is up at {facts['url']}")
    click.echo(f"Its OpenAI-compatible gateway is at {facts['gateway_url']}")
    for what, url in (("JupyterHub", facts["hub_url"]), ("OIDC provider", facts["oidc_url"])):
        click.echo(
            f"Its {what} is at {url}" if url else f"It has no {what}. Install moorage[sandbox] for one"
        )
    click.echo(DOWNLOADS[facts["downloads"]["state"]].format(facts["downloads"]["detail"]))
    if stopped := [name for name, is_running in facts["parts"].items() if not is_running]:
        click.echo(f"Stopped parts: {', '.join(stopped)}")
    for name, node in facts["nodes"].items():
        if node["faults"] or node["power"] == "off":
            click.echo(f"{name} is {_in_words(node)}")
    click.echo(f"\nSign in with the password {facts['password']}\n")
    print_table(facts["logins"], ["url", "email", "role"])
    click.echo("\nTo use the moorage command as staff, and to get a member's token:\n")
    click.echo(f"  export MOORAGE_URL={facts['url']} MOORAGE_TOKEN={facts['staff_token']}")
    click.echo("  moorage token create --user EMAIL --tenant SLUG")
    click.echo(f"\nJobs run as {facts['unix_user']}. To use Slurm's own commands:\n")
    print_fields(
        {f"  {name}": f"export SLURM_CONF={c['slurm_conf']}" for name, c in facts["clusters"].items()}
    )


def _show_part(part: str, running: bool, as_json: bool) -> None:
    if as_json:
        print_json({"part": part, "running": running})
    else:
        click.echo(f"{part} is {'running' if running else 'stopped'}")
