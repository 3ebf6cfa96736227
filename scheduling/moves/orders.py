"""What Moorage writes into a movable job's folder, and what it makes of the job's answer."""

import json
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, Self

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.db.models import Q
from django.utils.crypto import salted_hmac

from federation.actions.links import find_link
from federation.models.links import networks_in
from scheduling.models import Attempt, Move
from scheduling.moves.abilities import Abilities, printable
from scheduling.secrets import key_of

MOST_PEERS = 4096
MOST_BYTES = 2**60
NEWER = ("transport", "abilities")


def _count(value: object, most: int = MOST_BYTES) -> int | None:
    return value if type(value) is int and 0 <= value < most else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    word: str = ""
    move: int | None = None
    error: str = ""
    peers: tuple[tuple[str, int], ...] = ()  # where each of the destination's ranks listens
    state_bytes: int | None = None
    sent_bytes: int | None = None
    pause_bytes: int | None = None
    rounds: int | None = None
    pause_seconds: float | None = None
    transport: str = ""
    abilities: Abilities | None = None  # of a live job's node
    # The site worker adds these.
    final: bool = False
    log_sizes: tuple[int, ...] = ()

    @classmethod
    def read(cls, status: bytes) -> Self:
        """The tenant's program wrote it, so what doesn't fit is left out."""
        try:
            said = json.loads(status)
            peers = tuple(
                (printable(host, 255), _count(port, 2**16) or 0) for host, port in said.get("peers", ())
            )
        except (ValueError, TypeError, AttributeError, RecursionError):
            return cls()
        pause, transport = said.get("pause_seconds"), said.get("transport")
        return cls(
            word=printable(said.get("word"), 20),
            move=_count(said.get("move")),
            error=printable(said.get("error"), 300),
            peers=peers[:MOST_PEERS],
            state_bytes=_count(said.get("state_bytes")),
            sent_bytes=_count(said.get("sent_bytes")),
            pause_bytes=_count(said.get("pause_bytes")),
            rounds=_count(said.get("rounds"), 2**31),
            pause_seconds=float(pause) if type(pause) in (int, float) and 0 <= pause < 10**6 else None,
            transport=transport if transport in Move.Transport.values else "",
            abilities=Abilities.read(said.get("abilities")),
        )

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        kept = attempt.report or {}
        return cls(**kept | {"abilities": Abilities.read(kept.get("abilities"))})

    def as_json(self) -> dict[str, Any]:
        """Without the newer keys where they are empty, since an earlier release's worker can't read those."""
        said = {name: value for name, value in asdict(self).items() if value or name not in NEWER}
        return json.loads(json.dumps(said))


def last_move_of(attempt: Attempt) -> Move | None:
    moves = Move.objects.filter(Q(source=attempt) | Q(destination=attempt), workload=attempt.workload_id)
    return moves.select_related("source__cluster", "destination", "to").last()


def _secret(move: Move, purpose: str) -> bytes:
    """Both site workers work it out, so it is never stored."""
    return salted_hmac(
        f"scheduling.move.{purpose}",
        f"{move.workload_id}:{move.pk}",
        key_of(move.workload_id),
        algorithm="sha256",
    ).digest()


def _certificate(move: Move) -> str:
    """With its key. Both ends show it and accept no other. Ed25519 signs the same way every time."""
    key = Ed25519PrivateKey.from_private_bytes(_secret(move, "tls"))
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"move-{move.pk}")])
    term = move.created_at - timedelta(days=1), move.created_at + timedelta(days=7)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), move.pk, *term).sign(key, None)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (private + certificate.public_bytes(pem)).decode()


def orders_for(attempt: Attempt, move: Move | None) -> str:
    orders: dict[str, object] = {"order": attempt.order, "move": move and move.pk}
    if move and move.destination and attempt.order in (Attempt.Order.RECEIVE, Attempt.Order.SEND):
        link = find_link(move.source.cluster, move.to)
        orders |= {
            "secret": _secret(move, "stream").hex(),
            "tls": _certificate(move) if move.encrypted else None,
            "fabric": networks_in(link.fabric) if link else [],
            "peers": Report.of(move.destination).peers,
            "pause_seconds": settings.MOVE_SAVE_SECONDS,
        }
    return json.dumps(orders)
