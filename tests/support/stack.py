"""Real PostgreSQL, Redis and Slurm for tests, each in a temporary folder that goes when it does."""

import random
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from portal.sandbox import ports
from portal.sandbox.cluster import Cluster
from portal.sandbox.mariadb import MariaDB
from portal.sandbox.munge import Munge
from portal.sandbox.postgres import Postgres
from portal.sandbox.redis import Redis
from portal.sandbox.slurm_conf import Node
from portal.sandbox.slurmdbd import Slurmdbd

NodeRow = tuple[str, str | None, int]

TWO_NODES = (("lab-h100-1", "h100", 8), ("lab-h100-2", "h100", 8))
BLOCK = 32

_claims: list[socket.socket] = []


def free_ports(count: int = 1) -> int:
    """The first of `count` free ports, which no other test run on this machine will be given.

    They lie below the ephemeral range, where no outgoing connection can take one meanwhile.
    """
    ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    firsts = range(BLOCK * 320, (ephemeral if ephemeral > 12000 else 32768) - count, BLOCK)
    for first in random.SystemRandom().sample(firsts, len(firsts)):
        wanted = range(first, first + count)
        if all(map(_claim, wanted[::BLOCK])) and all(map(ports.is_free, wanted)):
            return first
    raise RuntimeError(f"No {count} ports in a row are free.")


def _claim(block: int) -> bool:
    """An abstract socket is a lock that ends with this process and leaves no file."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0moorage-test-ports-{block}")
    except OSError:
        claim.close()
        return False
    _claims.append(claim)
    return True


@contextmanager
def open_folder() -> Iterator[Path]:
    """A short path that every user can enter, which pytest's own folders are not."""
    folder = Path(tempfile.mkdtemp(prefix="moorage-", dir="/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def postgres(port: int) -> Iterator[str]:
    """Yields the URL of the database `moorage`, as the superuser `moorage`."""
    with open_folder() as root:
        server = Postgres(root, port, secrets.token_hex(16), durable=False)
        try:
            server.start()
            yield server.url
        finally:
            server.stop()


@contextmanager
def redis(port: int) -> Iterator[str]:
    with open_folder() as root:
        server = Redis(root, port, secrets.token_hex(16))
        try:
            server.start()
            yield server.url
        finally:
            server.stop(kill=True)


@contextmanager
def slurm_clusters(clusters: Mapping[str, Sequence[NodeRow]]) -> Iterator[dict[str, Cluster]]:
    """Clusters on one slurmdbd, given each one's nodes as (name, GPU model or None, GPUs)."""
    models = sorted({model for rows in clusters.values() for _, model, _ in rows if model})
    with open_folder() as root, ExitStack() as cleanup:
        port = free_ports(2)
        munge = Munge(root)
        mariadb = MariaDB(root, port, secrets.token_hex(16), ["accounting"])
        slurmdbd = Slurmdbd(root, "accounting", port + 1, munge, mariadb)
        for service in (munge, mariadb, slurmdbd):
            cleanup.callback(service.stop, kill=True)
            service.start()
        started = {
            name: Cluster(
                root, name, [Node(*row) for row in rows], free_ports(1 + len(rows)), slurmdbd, models
            )
            for name, rows in clusters.items()
        }
        for cluster in started.values():
            cleanup.callback(cluster.shut_down, kill=True)
            cluster.start()
        yield started


@contextmanager
def slurm_cluster(name: str = "lab", nodes: Sequence[NodeRow] = TWO_NODES) -> Iterator[Cluster]:
    """One cluster with no account or QOS, and only the empty partition without which Slurm won't start.

    Use its `slurm_conf`, `access` and `env`; `stop()` and `start()` it, or only its `controller`. A restart
    forgets partitions that aren't in the partitions file. Started by root, it runs any user's jobs.
    """
    with slurm_clusters({name: nodes}) as clusters:
        yield clusters[name]
