"""The first look at a cluster, before it has joined."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from federation.adoption.accounts import Account, moorages_names, people_on, site_accounts
from federation.adoption.examining import Examined, examine, has_accounting, require_release
from federation.adoption.looking import LookingShell
from federation.slurm import hostlist
from federation.slurm.access import Access
from federation.slurm.driver import Slurm
from federation.slurm.records import Policy
from federation.slurm.ssh import SshShell

TIMEOUT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Discovered:
    examined: Examined
    policy: Policy
    accounts: tuple[Account, ...]
    gecos: dict[str, str]
    taken_names: tuple[str, ...]
    running: int
    waiting: int

    def summary(self) -> dict[str, Any]:
        found = self.examined
        gpus: Counter[str] = Counter()
        for each in (each for node in found.nodes for each in node.gpus):
            gpus[each.model.lower() or "gpu"] += each.count
        return {
            "cluster_name": found.config["ClusterName"],
            "release": found.survey.version,
            "nodes": [node.name for node in found.nodes],
            "gpus": dict(gpus),
            "partitions": {each.name: hostlist.compress(sorted(each.nodes)) for each in found.partitions},
            "switches": dict(found.survey.switches),
            "accounts": [account.name for account in self.accounts if account.name != "root"],
            "qos": [qos.name for qos in self.policy.qos],
            "jobs": {"running": self.running, "waiting": self.waiting},
        }


def looking_driver(name: str, access: Access) -> Slurm:
    return Slurm(name, access, LookingShell(SshShell(access), access), timeout=TIMEOUT_SECONDS)


def first_config(access: Access) -> dict[str, str]:
    slurm = looking_driver("", access)
    require_release(slurm)
    return slurm.config()


def discover(slurm: Slurm) -> Discovered:
    examined, jobs = examine(slurm), slurm.jobs()
    policy, accounts = Policy(partitions=examined.partitions), []
    if has_accounting(examined.config):
        policy = slurm.policy().policy
        accounts = site_accounts(slurm, policy)
    return Discovered(
        examined,
        policy,
        tuple(accounts),
        people_on(slurm, {name for account in accounts for name in account.users + account.coordinators}),
        tuple(moorages_names(slurm.name, policy)),
        running=sum(job.state.holds_resources for job in jobs),
        waiting=sum(job.tasks for job in jobs if not (job.state.holds_resources or job.state.ended)),
    )
