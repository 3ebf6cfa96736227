"""Every service of a sandbox, and the order in which they start and stop."""

import functools
import itertools
import json
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from portal.sandbox import application, fleet, ports
from portal.sandbox.application import Hub, JoinedSites, Process, Server, SiteWorker
from portal.sandbox.bmc.service import Bmc
from portal.sandbox.bmc.state import Memory
from portal.sandbox.cluster import Cluster
from portal.sandbox.errors import SandboxError
from portal.sandbox.fetcher import Fetcher
from portal.sandbox.folder import Login, State
from portal.sandbox.mariadb import MariaDB
from portal.sandbox.munge import Munge
from portal.sandbox.postgres import Postgres
from portal.sandbox.provider import Provider
from portal.sandbox.redis import Redis
from portal.sandbox.service import Service, together
from portal.sandbox.slurmdbd import Slurmdbd

Say = Callable[[str], None]


class Stack:
    def __init__(self, root: Path, state: State) -> None:
        self.state = state
        self.gateway_port = state.port + 1
        port = itertools.count(state.port + 2)
        self.postgres = Postgres(root, next(port), state.postgres_password)
        self.redis = Redis(root, next(port), state.redis_password)
        self.mariadb = MariaDB(root, next(port), state.mariadb_password, fleet.SLURMDBDS)
        self.munge = Munge(root)
        self.slurmdbds = {
            name: Slurmdbd(root, name, next(port), self.munge, self.mariadb) for name in fleet.SLURMDBDS
        }
        self.clusters: list[Cluster] = []
        first = next(port)
        for site in fleet.SITES:
            slurmdbd = self.slurmdbds[site.slurmdbd]
            self.clusters.append(Cluster(root, site.name, site.nodes, first, slurmdbd, fleet.GPU_MODELS))
            first += 1 + len(site.nodes)

        settings = application.settings(root, state.port, state.secret_key, self.postgres.url, self.redis.url)
        # Their ports come last, so that a sandbox from before them keeps its others.
        shared = application.hub_settings(first, state.secret_key)
        self.hub = Hub(root, first, state.port, shared)
        self.provider = Provider(root, first + 1)
        self.bmc = Bmc(root, first + 2, state.secret_key)
        self.extras: dict[str, Service] = {}  # the hub and the provider, if they are installed
        if find_spec("jupyterhub") and find_spec("jupyterlab"):
            self.extras["hub"] = self.hub
            settings |= shared | {"MOORAGE_NOTEBOOK_COMMAND": application.notebook_command(root)}
        if find_spec("oidc_provider_mock"):
            self.extras["oidc"] = self.provider
            settings["MOORAGE_SANDBOX_ISSUER"] = self.provider.issuer
        self.migrate = Process(root, "migrate", ["portal.cli", "manage", "migrate", "--noinput"], settings)
        self.seed = Process(root, "seed", ["portal.sandbox.seed"], settings)
        self.web = Server(root, "web", state.port, settings, [self.postgres, self.redis])
        self.gateway = Server(root, "gateway", self.gateway_port, settings, [self.postgres, self.redis])
        self.fetcher = Fetcher(root, [cluster.conf for cluster in self.clusters])
        self.joined = JoinedSites(root, settings)
        self.workers = [
            self.joined,
            *(Process(root, name, ["portal.cli", "serve", name], settings) for name in ("worker", "beat")),
            *(SiteWorker(root, cluster, self.bmc, settings) for cluster in self.clusters),
        ]

    @property
    def parts(self) -> dict[str, Sequence[Service]]:
        """What can be stopped and started alone, for a drill."""
        return {
            "web": [self.web],
            "gateway": [self.gateway],
            "workers": self.workers,
            **{name: [service] for name, service in self.extras.items()},
            "bmc": [self.bmc],
            "postgres": [self.postgres],
            "redis": [self.redis],
            **{f"cluster:{cluster.name}": [cluster.controller, cluster.nodes] for cluster in self.clusters},
        }

    @property
    def services(self) -> list[Service]:
        """Each comes before those that it relies on."""
        return [*itertools.chain(*self.parts.values()), *self.slurmdbds.values(), self.mariadb, self.munge]

    @property
    def hardware(self) -> dict[str, Memory]:
        return {node.name: one.nodes.memory(node) for one in self.clusters for node in one.conf.nodes}

    def running(self) -> list[Service]:
        return [service for service in self.services if service.is_running()]

    @contextmanager
    def ports_held(self, services: Iterable[Service], advice: str) -> Iterator[None]:
        """Check the ports of those of the services that have yet to start, and keep them free."""
        with ExitStack() as held:
            for service in services:
                if service.is_running():
                    continue
                # What a crash left of the service may still hold its port.
                service.stop(kill=True)
                for port in service.ports:
                    try:
                        held.enter_context(ports.hold(port))
                    except OSError:
                        raise SandboxError(
                            f"Port {port}, which the sandbox needs for {service.name}, is taken. "
                            f"Stop what uses it (`ss -ltnp` shows what), {advice}."
                        ) from None
            yield

    def start(self, say: Say) -> tuple[Login, ...]:
        self.fetcher.write_programs()
        say("Starting PostgreSQL, Redis, MariaDB and Slurm")
        # These need nothing else, so they load while Slurm's daemons wait for each other.
        unreliant = [self.redis.start, self.bmc.start, *(service.start for service in self.extras.values())]
        together([lambda: self._start_slurm(say), lambda: self._start_database(say), *unreliant])
        say("Starting Moorage's web server, gateway and workers")
        together(service.start for service in [self.web, self.gateway, *self.workers])
        say("Waiting for the clusters to take on the site's policy")
        return self._seed()

    def start_part(self, name: str) -> None:
        services = self._part(name)
        with self.ports_held(services, "then try again"):
            for cluster in self.clusters:
                if cluster.controller in services:
                    cluster.start()
            together(service.start for service in services)

    def stop_part(self, name: str, kill: bool) -> None:
        together(functools.partial(service.stop, kill) for service in self._part(name))

    def stop(self) -> None:
        own: list[Service] = [self.migrate, self.seed, self.fetcher, self.web, self.gateway, *self.workers]
        own += [self.hub, self.provider, self.bmc]
        stages: list[list[Callable[[], None]]] = [
            [service.stop for service in own],
            [self.postgres.stop, self.redis.stop, *(cluster.shut_down for cluster in self.clusters)],
            [slurmdbd.stop for slurmdbd in self.slurmdbds.values()],
            [self.mariadb.stop, self.munge.stop],
        ]
        # An exit stack runs the later stages even when one fails.
        with ExitStack() as steps:
            for stage in reversed(stages):
                steps.callback(together, stage)

    def _part(self, name: str) -> Sequence[Service]:
        if name not in self.parts:
            raise SandboxError(f"The sandbox has no {name!r}. Its parts are {', '.join(self.parts)}.")
        return self.parts[name]

    def _start_database(self, say: Say) -> None:
        self.postgres.start()
        self.migrate.stop(kill=True)
        self.migrate.run(self.migrate.command)
        say("  the database is ready")

    def _start_slurm(self, say: Say) -> None:
        def start_clusters(slurmdbd: Slurmdbd) -> None:
            slurmdbd.start()
            # In turn: a new controller adds the GPU models to the slurmdbd, and two at once would collide.
            for cluster in self.clusters:
                if cluster.slurmdbd is slurmdbd:
                    cluster.start()
                    say(f"  cluster {cluster.name} is ready")

        together([self.munge.start, self.mariadb.start])
        together(functools.partial(start_clusters, slurmdbd) for slurmdbd in self.slurmdbds.values())

    def _seed(self) -> tuple[Login, ...]:
        self.seed.stop(kill=True)
        given = json.dumps(
            {
                "staff_token": self.state.staff_token,
                "password": self.state.password,
                "addresses": {cluster.name: f"{ports.HOST}:{cluster.conf.port}" for cluster in self.clusters},
                "volume": str(self.clusters[0].state_root),
                "bmc": self.bmc.url,
            }
        )
        output = self.seed.run(self.seed.command, given, [self.web, *self.workers], stdout=subprocess.PIPE)
        try:
            return tuple(Login(row["url"], row["email"], row["role"]) for row in json.loads(output)["logins"])
        except (ValueError, KeyError, TypeError):
            raise self.seed.failure(f"printed {output[:200]!r} instead of the logins") from None
