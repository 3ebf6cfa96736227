"""A sandbox's backup is an ordinary one, with the sandbox's own key and logins beside it."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

from portal.sandbox import programs
from portal.sandbox.application import Process
from portal.sandbox.errors import SandboxError
from portal.sandbox.files import write_file
from portal.sandbox.folder import State
from portal.sandbox.lifecycle import Sandbox

KEYS = "sandbox-keys.json"
KEPT = ("secret_key", "staff_token", "password")


def _run(box: Sandbox, verb: str, folder: Path) -> dict[str, Any]:
    arguments = ["portal.cli", "backup", verb, str(folder.resolve()), "--json"]
    process = Process(box.folder.root, "backup", arguments, box.stack().migrate.settings)
    return json.loads(process.run(process.command, stdout=subprocess.PIPE))


def back_up(box: Sandbox, folder: Path) -> dict[str, Any]:
    stack = box.stack()
    if not stack.postgres.is_running():
        raise SandboxError("The sandbox's PostgreSQL is down. Run `moorage sandbox up`.")
    facts = _run(box, "create", folder)
    write_file(folder / KEYS, json.dumps({name: getattr(stack.state, name) for name in KEPT}), 0o600)
    return facts


def restore(box: Sandbox, folder: Path, port: int | None) -> dict[str, Any]:
    """Leaves the sandbox down."""
    programs.require_all()
    if box.folder.is_sandbox():
        raise SandboxError(f"{box.folder.path} holds a sandbox already. Give --dir a new or empty folder.")
    try:
        keys = json.loads((folder / KEYS).read_text())
        state = State(**{name: keys[name] for name in KEPT})
    except (OSError, ValueError, KeyError, TypeError):
        raise SandboxError(f"{folder} was not made by `moorage sandbox backup`: it has no {KEYS}.") from None
    box.folder.create()
    with box.folder.locked(box.say):
        box.folder.write(replace(state, port=port or state.port))
        box.folder.link()
        stack = box.stack()
        try:
            with stack.ports_held([stack.postgres], "or give another --port and a new --dir"):
                stack.postgres.start()
            return _run(box, "restore", folder)
        finally:
            stack.postgres.stop()
            box.folder.unlink()
