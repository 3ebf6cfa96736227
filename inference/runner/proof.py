"""How a replica and a gateway show each other that they hold the replica's secret, without sending it.

Ports are reused, so every connection begins with these lines:

    gateway:  moorage1 PURPOSE NONCE
    replica:  sign(secret, "replica " + NONCE) OWN_NONCE
    gateway:  sign(secret, "gateway " + OWN_NONCE)

After `talk`, the connection is the engine's. After `watch`, the replica sends its condition as a line
whenever that changes, and at least every WATCH_SECONDS. `let-in` is a `watch` that also tells a replica
at its gate to start. After `ask`, the replica sends its status as a line, and closes.
"""

import hashlib
import hmac
import os
from typing import Optional, Tuple

VERSION = "moorage1"
TALK, WATCH, LET_IN, ASK = "talk", "watch", "let-in", "ask"
STARTING, READY, UNWELL, DRAINING = "starting", "ready", "unwell", "draining"
WATCH_SECONDS = 2
LONGEST_LINE = 200


def sign(secret: str, text: str) -> str:
    return hmac.new(secret.encode(), text.encode(), hashlib.sha256).hexdigest()


def engine_key(secret: str) -> str:
    """The bearer token that the engine demands, since other users of its node can reach its port."""
    return sign(secret, "engine")


def gateway_key(secret: str) -> str:
    """The key with which a service or an evaluation calls the gateway."""
    return "mk_" + sign(secret, "key")


def _words(line: bytes, count: int) -> Optional[Tuple[str, ...]]:
    words = tuple(line.decode("ascii", "ignore").split())
    return words if len(words) == count else None


def greeting(purpose: str) -> Tuple[bytes, str]:
    """The gateway's first line, and its nonce."""
    nonce = os.urandom(16).hex()
    return f"{VERSION} {purpose} {nonce}\n".encode(), nonce


def answer(secret: str, line: bytes) -> Optional[Tuple[str, bytes, bytes]]:
    """The replica's part: the purpose, its line, and the line that must come back. None for a stranger."""
    words = _words(line, 3)
    if words is None or words[0] != VERSION or words[1] not in (TALK, WATCH, LET_IN, ASK):
        return None
    own = os.urandom(16).hex()
    proof, expected = sign(secret, "replica " + words[2]), sign(secret, "gateway " + own)
    return words[1], f"{proof} {own}\n".encode(), f"{expected}\n".encode()


def countersign(secret: str, nonce: str, line: bytes) -> Optional[bytes]:
    """The gateway's second line. None if the other end is not the replica."""
    words = _words(line, 2)
    if words is None or not hmac.compare_digest(words[0], sign(secret, "replica " + nonce)):
        return None
    return (sign(secret, "gateway " + words[1]) + "\n").encode()
