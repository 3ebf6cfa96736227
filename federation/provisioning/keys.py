"""A deployment's secrets and its hosts' pinned keys, which are kept in its folder between runs."""

import os
import secrets
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from federation.provisioning import live
from moorage_live.packing import packed_keeper

MUNGE_KEY, PASSWORD, SSH_KEY, NODES_KEY = "munge.key", "database-password", "id_ed25519", "nodes_ed25519"
KNOWN_HOSTS, LIVE_KEY, LIVE_HELPER = "known_hosts", "live.key", "moorage-live"
KINDS = ("ssh-ed25519", "ecdsa-sha2-nistp256", "ssh-rsa")


def write(path: Path, content: bytes) -> None:
    """Private, and whole or not at all."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(content)
    os.replace(draft.name, path)


def hand_over(path: Path, folder: Path) -> None:
    """What root writes must still open for the site workers' account, which owns the folder."""
    if os.geteuid() == 0:
        owner = folder.stat()
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _private_key() -> bytes:
    key = Ed25519PrivateKey.generate()
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())


def make_secrets(folder: Path) -> None:
    makers: dict[str, Callable[[], bytes]] = {
        MUNGE_KEY: lambda: secrets.token_bytes(128),
        PASSWORD: lambda: secrets.token_hex(24).encode(),
        SSH_KEY: _private_key,
        NODES_KEY: _private_key,
    }
    for name, make in makers.items():
        if not (folder / name).exists():
            write(folder / name, make())
    for path in folder, folder / SSH_KEY:  # the site workers need only Moorage's own key
        hand_over(path, folder.parent)


def make_live_key(folder: Path) -> None:
    """One for all clusters, beside their folders. Of two runs at once, the first to link it wins."""
    with tempfile.NamedTemporaryFile(dir=folder.parent, prefix=".") as draft, suppress(FileExistsError):
        draft.write(live.new_key())
        draft.flush()
        os.link(draft.name, folder.parent / LIVE_KEY)


def prepare_live_moves(folder: Path) -> None:
    make_live_key(folder)
    write(folder / LIVE_HELPER, packed_keeper())


def public_key(path: Path) -> str:
    key = forms.load_ssh_private_key(path.read_bytes(), None).public_key()
    return key.public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()


def read_pins(folder: Path) -> dict[str, str]:
    path = folder / KNOWN_HOSTS
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return {row[0]: f"{row[1]} {row[2]}" for row in rows if len(row) > 2}


def write_pins(folder: Path, pins: Mapping[str, str]) -> None:
    write(folder / KNOWN_HOSTS, "".join(f"{name} {key}\n" for name, key in sorted(pins.items())).encode())


def scan(address: str, port: int) -> str:
    """The key that a host offers, or nothing if it doesn't answer."""
    command = ["ssh-keyscan", "-T", "10", "-t", "ed25519,ecdsa,rsa", "-p", str(port), "--", address]
    lines = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout
    offered = {row[1]: row[2] for row in map(str.split, lines.splitlines()) if len(row) == 3}
    return next((f"{kind} {offered[kind]}" for kind in KINDS if kind in offered), "")
