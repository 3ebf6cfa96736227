"""PostgreSQL, with or without standbys. Django finds the backend in `base`."""

from operator import methodcaller
from typing import Any

# A host that loses power closes nothing. With these, the kernel ends a connection to it in about 11 s.
KEEP_ALIVE = {
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 11_000,
}
WAIT_SECONDS = 10
# The pool doubles its pause after each failure, and would sleep on long after a standby had taken over.
RECONNECT_SECONDS = 4


def described(database: dict[str, Any], connections: int) -> dict[str, Any]:
    """An entry of DATABASES. Options that the URL gives are kept."""
    options: dict[str, Any] = {"connect_timeout": WAIT_SECONDS, **KEEP_ALIVE}
    if "," in database["HOST"]:
        # The time-out is for each host, and a dead one must leave time to try the others.
        options |= {"target_session_attrs": "read-write", "connect_timeout": 2}
    pool = {
        "min_size": 1,
        "max_size": connections,
        "timeout": WAIT_SECONDS,
        "reconnect_timeout": RECONNECT_SECONDS,
        # Then it begins afresh. Otherwise whoever waits would time out, unless another request came.
        "reconnect_failed": methodcaller("check"),
    }
    return database | {"ENGINE": __name__, "OPTIONS": options | database.get("OPTIONS", {}) | {"pool": pool}}
