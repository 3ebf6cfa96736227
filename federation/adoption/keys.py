"""The two keys of a first connection: the host's, which is pinned, and Moorage's own."""

import base64
import binascii
import hashlib
from pathlib import Path

from federation.slurm.access import HOST_KEY
from federation.slurm.errors import Rejected, Unreachable
from federation.slurm.shell import run_process
from federation.slurm.ssh import ENVIRONMENT

SCAN_SECONDS = 10
WHERE = "On the host, `ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub` prints its fingerprint"


def fingerprint(key: str) -> str:
    digest = hashlib.sha256(base64.b64decode(key.split()[1], validate=True)).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def _offered(host: str, port: int) -> list[str]:
    scan = ["ssh-keyscan", "-T", str(SCAN_SECONDS), "-p", str(port), "--", host]
    lines = run_process(scan, ENVIRONMENT, "", 4 * SCAN_SECONDS).output.splitlines()
    keys = sorted(filter(HOST_KEY.fullmatch, (line.partition(" ")[2] for line in lines)))
    if not keys:
        raise Unreachable(f"No sshd answers at {host}, port {port}")
    return keys


def pinned_key(host: str, port: int, stated: str) -> str:
    """From a key's line, its file or its fingerprint. What the host offers is never simply believed."""
    stated = stated.strip()
    if not stated or stated.startswith("SHA256:"):
        offered = {fingerprint(key): key for key in _offered(host, port)}
        if key := offered.get(stated.split(" ")[0]):
            return key
        shown = ", ".join(f"{known} ({key.split()[0]})" for known, key in offered.items())
        what = f"{host} has no key {stated[:60]}" if stated else f"Pin the key of {host} with --host-key"
        raise Rejected(f"{what}. {WHERE}. What answers there offers {shown}")
    try:
        line = stated if HOST_KEY.fullmatch(stated) else Path(stated).read_text().strip()
        if HOST_KEY.fullmatch(line) and fingerprint(line):
            return " ".join(line.split()[:2])
    except (OSError, binascii.Error, ValueError):
        pass
    raise Rejected(f"--host-key is no fingerprint, no public key and no file that holds one. {WHERE}")


def check_private_key(path: Path) -> None:
    reply = run_process(["ssh-keygen", "-y", "-P", "", "-f", str(path)], ENVIRONMENT, "", SCAN_SECONDS)
    if reply.status:
        raise Rejected(
            f"{path} must be a private key that has no passphrase, and that only its owner can read"
        )
