"""Images pass through the user's hands, so they are signed for that user with the nodes' key.

Nothing ties them to one move. A user who has old images restored gets only their own program again.
"""

from __future__ import annotations

import hmac
import os
import struct
from pathlib import Path
from typing import BinaryIO

from moorage_live.keeper.wire import VERSION, Refused

KEY = Path("/etc/moorage/live.key")
HEAD, PIECE = struct.Struct("!64sQ"), 2**20  # a file's name and size
FORGED = "The images were changed on their way, or are signed with another key or for another uid."


def signer(purpose: object) -> hmac.HMAC:
    try:
        facts, key = KEY.stat(), KEY.read_bytes().strip()
    except OSError as error:
        raise Refused(f"The node's key, {KEY}, can't be read: {error.strerror}.") from None
    if facts.st_uid != os.geteuid() or facts.st_mode & 0o077 or len(key) < 32:
        raise Refused(f"The node's key, {KEY}, must be root's alone, and at least 32 bytes long.")
    return hmac.new(key, f"{purpose}\n".encode(), "sha512")


def send(images: Path, stream: BinaryIO, uid: int) -> None:
    signature = signer((VERSION, uid))

    def write(data: bytes) -> None:
        signature.update(data)
        stream.write(data)

    for path in images.glob("*.img"):
        write(HEAD.pack(path.name.encode(), path.stat().st_size))
        with path.open("rb") as file:
            while data := file.read(PIECE):
                write(data)
    write(HEAD.pack(b"", 0))
    stream.write(signature.digest())


def receive(images: Path, stream: BinaryIO, uid: int) -> None:
    signature = signer((VERSION, uid))

    def read(size: int) -> bytes:
        signature.update(data := stream.read(size))
        if len(data) != size:
            raise Refused(FORGED)
        return data

    while name := (head := HEAD.unpack(read(HEAD.size)))[0].rstrip(b"\0"):
        with (images / os.path.basename(name.decode())).open("xb") as file:
            file.writelines(read(min(PIECE, left)) for left in range(head[1], 0, -PIECE))
    if not hmac.compare_digest(signature.digest(), stream.read(signature.digest_size)):
        raise Refused(FORGED)
