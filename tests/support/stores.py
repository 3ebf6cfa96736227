"""PostgreSQL with a synchronous standby, and Redis with a replica and Sentinels, from deploy/."""

import os
import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis

from portal.sandbox import programs
from portal.sandbox.files import make_folder, write_file
from portal.sandbox.ports import HOST
from portal.sandbox.postgres import Postgres
from portal.sandbox.service import Service, together
from tenants import redis_clients
from tests.support import stack
from tests.support.waiting import until

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"


def postgres_program(name):
    return Path(programs.find("initdb")).resolve().with_name(name)


def psql(url, *arguments, env=None, **options):
    command = [postgres_program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", url, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, **options)


class Databases:
    """`url` names both servers, as an owner who is no superuser. Each server's own `url` is a superuser's."""

    def __init__(self, root):
        port, password, self._secret = stack.free_ports(2), secrets.token_hex(8), secrets.token_hex(8)
        self.primary, self.standby = (
            Postgres(make_folder(root / f"postgres-{n}"), port + n, password, durable=False) for n in (0, 1)
        )
        self.url = f"postgres://site:{self._secret}@{HOST}:{port},{HOST}:{port + 1}/site"

    def script(self, server, name):
        names = {"DATABASE_NAME": "site", "DATABASE_PASSWORD": self._secret, "STANDBY_PASSWORD": self._secret}
        given = {f"MOORAGE_{key}": value for key, value in names.items()}
        return psql(server.url, "-f", DEPLOY / f"postgres/{name}.sql", env=given)

    def start(self):
        self.primary.start()
        self.script(self.primary, "create").check_returncode()
        self.follow()

    def follow(self):
        """Make `standby` afresh from `primary`, as the manual does, and make commits wait for it."""
        self.standby.stop(kill=True)
        shutil.rmtree(self.standby.folder, ignore_errors=True)
        data = make_folder(self.standby.folder, 0o700) / "data"
        source = f"host={HOST} port={self.primary.port} user=moorage_standby application_name=moorage_standby"
        command = [
            postgres_program("pg_basebackup"),
            "-d",
            source,
            "-D",
            data,
            "-R",
            "-c",
            "fast",
            "--no-sync",
        ]
        subprocess.run(command, env={"PGPASSWORD": self._secret}, check=True, timeout=120)
        owner = self.primary.folder.stat()
        for path in (self.standby.folder, *self.standby.folder.rglob("*")):
            os.chown(path, owner.st_uid, owner.st_gid)
        self.standby.start()
        until(lambda: not self.script(self.primary, "synchronous").returncode, "the standby to stream")
        state = "SELECT sync_state FROM pg_stat_replication"
        until(lambda: psql(self.primary.url, "-c", state).stdout == "quorum\n", "commits to wait for it")

    def load(self, url):
        """Copy another database in, which is quicker than migrating."""
        command = [postgres_program("pg_dump"), "--no-owner", "--no-privileges", "--no-comments", url]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        done = psql(f"{self.url}?target_session_attrs=read-write", "--single-transaction", input=dump)
        assert done.returncode == 0, done.stderr

    def ask(self, query):
        done = psql(f"{self.url}?target_session_attrs=read-write", "-c", query)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def fail_over(self):
        """Kill the primary and promote the standby. They swap names; `follow` makes a standby again."""
        self.primary.stop(kill=True)
        self.primary, self.standby = self.standby, self.primary
        until(lambda: not self.script(self.primary, "alone").returncode, "the promotion")

    def stop(self):
        together([self.primary.stop, self.standby.stop])


class RedisServer(Service):
    """A server or a Sentinel. It keeps what it wrote to its configuration across a restart."""

    def __init__(self, root, kind, port, primary, password, certificate):
        super().__init__(root, f"{kind}-{port}", [port])
        self.kind, self.port, self.folder = kind, port, make_folder(root / self.name, 0o700)
        text = (DEPLOY / f"redis/{kind}.conf").read_text().replace("PRIMARY 6379", f"{HOST} {primary}")
        text = text.replace("ADDRESS", HOST).replace("PASSWORD", password)
        text = re.sub(r"(?m)^(port|dir) .*\n", "", text) + f"dir {self.folder}\n"
        tls = {}
        if certificate:
            text += f"port 0\ntls-port {port}\ntls-replication yes\ntls-auth-clients no\n"
            text += "".join(f"tls-{what}-file {certificate}\n" for what in ("cert", "key", "ca-cert"))
            tls = {"ssl": True, "ssl_ca_certs": str(certificate)}
        else:
            text += f"port {port}\n"
        if kind == "redis" and port != primary:
            text += f"replicaof {HOST} {primary}\n"
        self.conf = write_file(self.folder / "conf", text, 0o600)
        self.client = redis.Redis(HOST, port, password=password, socket_timeout=5, retry=None, **tls)

    def launch(self):
        self.spawn([programs.find("redis-server"), self.conf, *["--sentinel"] * (self.kind == "sentinel")])

    def info(self):
        with suppress(redis.RedisError):
            return self.client.info("replication")
        return {}


class Redises:
    """Two `servers` and three `sentinels`. A `certificate` is a file with its key, and turns TLS on."""

    def __init__(self, root, certificate=None):
        port, password = stack.free_ports(5), secrets.token_hex(8)
        kinds = ["redis"] * 2 + ["sentinel"] * 3
        parts = [
            RedisServer(root, kind, port + n, port, password, certificate) for n, kind in enumerate(kinds)
        ]
        self.servers, self.sentinels = parts[:2], parts[2:]
        hosts = ",".join(f"{HOST}:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://:{password}@{hosts}/moorage/0"
        if certificate:
            self.url = f"rediss+sentinel://:{password}@{hosts}/moorage/0?ssl_ca_certs={certificate}"

    @property
    def client(self):
        return redis_clients.client(self.url, text=True)

    @property
    def primary(self):
        return next((server for server in self.servers if server.info().get("role") == "master"), None)

    def start(self):
        """Also brings back whatever was stopped. Returns once a failover could succeed."""
        together(server.start for server in self.servers)
        until(lambda: any(s.info().get("master_link_status") == "up" for s in self.servers), "the replica")
        together(sentinel.start for sentinel in self.sentinels)
        until(lambda: all(map(self._knows_all, self.sentinels)), "the Sentinels to meet")

    @staticmethod
    def _knows_all(sentinel):
        others, replicas = (
            sentinel.client.sentinel_sentinels("moorage"),
            sentinel.client.sentinel_slaves("moorage"),
        )
        return len(others) == 2 and any(replica["master-link-status"] == "ok" for replica in replicas)

    def fail_over(self):
        """Kill the primary, and return once clients are sent to the other."""
        self.primary.stop(kill=True)

        def takes_writes():
            with suppress(redis.RedisError):
                return self.client.set("failed-over", 1, ex=1)

        until(takes_writes, "Sentinel to promote the replica")

    def stop(self):
        for part in (*self.sentinels, *self.servers):
            part.client.close()
            part.stop(kill=True)


@contextmanager
def running(kind, *arguments):
    """`running(Databases)` or `running(Redises)`, in a folder that goes when they do."""
    with ExitStack() as cleanup:
        stores = kind(cleanup.enter_context(stack.open_folder()), *arguments)
        cleanup.callback(stores.stop)
        stores.start()
        yield stores
