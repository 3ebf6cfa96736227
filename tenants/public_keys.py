"""Reading an SSH public key as people paste it. What is kept is written anew from the parsed key."""

import base64
import hashlib
import re
import struct
from dataclasses import dataclass

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_key

from tenants.errors import Refused

LONGEST = 16_000
RSA_BITS = range(2048, 16384 + 1)
TYPES = (
    "ssh-ed25519",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
    "ssh-rsa",
)
PRIVATE = re.compile(r"- ?BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY|PuTTY-User-Key-File")
RFC_4716 = re.compile(r"---- BEGIN SSH2 PUBLIC KEY ----\n(.*)\n---- END SSH2 PUBLIC KEY ----", re.DOTALL)
MAKE_ONE = "Make a new one with: ssh-keygen -t ed25519"
DAMAGED = "The key is cut short or damaged. Copy all of the .pub file again."


@dataclass(frozen=True, slots=True)
class PublicKey:
    line: str  # its type and its data
    fingerprint: str  # as `ssh-keygen -l` prints it
    comment: str


def _refusal(message: str) -> Refused:
    return Refused(message, "key")


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise _refusal(DAMAGED) from None


def _as_one_line(body: str) -> str:
    """The form that PuTTYgen saves."""
    lines = body.replace("\\\n", "").split("\n")
    headers = {name.lower(): value for name, colon, value in (x.partition(":") for x in lines) if colon}
    data = "".join(line.strip() for line in lines if ":" not in line)
    blob = _decoded(data)
    kind = blob[4 : 4 + struct.unpack(">I", blob[:4].rjust(4, b"\0"))[0]].decode(errors="replace")
    comment = headers.get("comment", "").strip().strip('"')
    return f"{kind} {data} {comment}"


def _require_a_type(words: list[str]) -> None:
    if words[0] == "ssh-dss":
        raise _refusal(f"DSA keys are too weak, and OpenSSH no longer takes them. {MAKE_ONE}")
    if "-cert-v01@" in words[0]:
        raise _refusal("This is a certificate. Paste the plain public key, from the other .pub file.")
    if words[0] not in TYPES and set(words) & set(TYPES):
        raise _refusal("Remove what stands before the key's type. Options, such as command=, aren't allowed.")
    if words[0] not in TYPES:
        raise _refusal("This is not an SSH public key. One starts with its type, such as ssh-ed25519.")


def read_public_key(text: str) -> PublicKey:
    if PRIVATE.search(text):
        raise _refusal(
            "This is a private key, which must stay on your computer. It was not kept. "
            "Paste the file whose name ends in .pub."
        )
    if len(text) > LONGEST:
        raise _refusal("This is too long to be one public key.")
    text = re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").strip()
    if wrapped := RFC_4716.fullmatch(text):
        text = _as_one_line(wrapped[1])
    if not (words := text.split()):
        raise _refusal("Paste a public key.")
    _require_a_type(words)
    if "\n" in text:
        raise _refusal("Paste one key, on one line.")
    kind, blob = words[0], _decoded("".join(words[1:2]))
    line = f"{kind} {base64.b64encode(blob).decode()}"
    try:
        key = load_ssh_public_key(line.encode())
    except (ValueError, NotImplementedError, UnsupportedAlgorithm):
        raise _refusal(DAMAGED) from None
    if isinstance(key, RSAPublicKey) and key.key_size not in RSA_BITS:
        raise _refusal(f"This RSA key has {key.key_size} bits, and needs from 2048 to 16384. {MAKE_ONE}")
    if not kind.startswith("sk-"):  # the library would drop what ties one of those to its security key
        line = key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    digest = base64.b64encode(hashlib.sha256(_decoded(line.split()[1])).digest()).decode().rstrip("=")
    return PublicKey(line, f"SHA256:{digest}", "".join(filter(str.isprintable, " ".join(words[2:]))))
