"""The sandbox's clusters."""

from dataclasses import dataclass

from portal.sandbox.slurm_conf import Node

GPUS_PER_NODE = 8
NODES_PER_SWITCH = 2


@dataclass(frozen=True)
class Site:
    name: str
    slurmdbd: str
    gpus: tuple[tuple[str, int], ...]

    @property
    def nodes(self) -> list[Node]:
        named = [
            (f"{self.name}-{model}-{number}", model)
            for model, count in self.gpus
            for number in range(1, count // GPUS_PER_NODE + 1)
        ]
        return [
            Node(name, model, GPUS_PER_NODE, f"{self.name}-leaf-{index // NODES_PER_SWITCH + 1}")
            for index, (name, model) in enumerate(named)
        ]


SITES = (
    Site("hq", "main", (("h100", 48), ("a100", 16))),
    Site("campus", "main", (("l40s", 16), ("a40", 8), ("h100", 8))),
    Site("standby", "standby", (("mi300x", 16), ("mi250", 8), ("h100", 8))),
)
SLURMDBDS = tuple(dict.fromkeys(site.slurmdbd for site in SITES))
GPU_MODELS = tuple(sorted({model for site in SITES for model, _ in site.gpus}))

# The web server, the gateway, PostgreSQL, Redis and MariaDB, Slurm's daemons, the hub, OIDC and the BMCs.
PORT_COUNT = 5 + len(SLURMDBDS) + sum(1 + len(site.nodes) for site in SITES) + 3
