"""A site's own accounts, the people in them, and what they have run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from federation.adoption.examining import answer
from federation.slurm.driver import Slurm
from federation.slurm.read import tres
from federation.slurm.records import Policy
from federation.slurm.wrapper import FIRST_PERSON_UID, NOBODY_UID
from tenants.slurm_names import owned, qos_prefix

NAMES_A_CALL = 500
SPAN = timedelta(days=30)
SACCT_SECONDS = 1800
# Without Cluster, which may be another name than Moorage's. sacct is asked for one cluster's jobs.
HISTORY = (
    "JobID,JobIDRaw,Account,User,Partition,QOS,State,Submit,Start,End,ElapsedRaw,AllocTRES,NodeList"
    ",Reservation"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Account:
    name: str
    parent: str = "root"
    description: str = ""
    users: tuple[str, ...] = ()
    coordinators: tuple[str, ...] = ()
    gpus: int | None = None  # the most at once
    other_limits: Mapping[str, str] = field(default_factory=dict)


def site_accounts(slurm: Slurm, policy: Policy) -> list[Account]:
    """Those on this cluster, with root, and without Moorage's."""
    query = ("show", "account", "withcoord", "format=Account,Coordinators,Description")
    lines = answer(slurm, "sacctmgr", "--noheader", "--parsable2", *query).splitlines()
    # The description comes last, because it may hold the delimiter.
    about = {cells[0]: cells[1:] for line in lines if len(cells := line.split("|", 2)) == 3}
    users: dict[str, set[str]] = {}
    for association in policy.associations:
        users.setdefault(association.account, set()).add(association.user)
    accounts = []
    for association in policy.associations:
        if association.user or owned(association.account):
            continue
        coordinators, description = about.get(association.account, ("", ""))
        limits = dict(association.limits)
        amounts = tres.amounts(limits.pop("GrpTRES", ""))
        gpus = amounts.pop("gres/gpu") if amounts.get("gres/gpu", "").isdecimal() else None
        if amounts:
            limits["GrpTRES"] = ",".join(map("=".join, amounts.items()))
        accounts.append(
            Account(
                name=association.account,
                parent=association.parent,
                description=description,
                users=tuple(sorted(users[association.account] - {""})),
                coordinators=tuple(sorted(filter(None, coordinators.split(",")))),
                gpus=None if gpus is None else int(gpus),
                other_limits=limits,
            )
        )
    return accounts


def people_on(slurm: Slurm, names: set[str]) -> dict[str, str]:
    """The GECOS field of each name that is a person's Unix account. Accounting remembers leavers too."""
    asked, people = sorted(names), {}
    for first in range(0, len(asked), NAMES_A_CALL):
        lines = slurm.look("getent", "passwd", "--", *asked[first : first + NAMES_A_CALL]).output.splitlines()
        for entry in (line.split(":") for line in lines):
            if len(entry) >= 7 and entry[2].isdecimal() and FIRST_PERSON_UID <= int(entry[2]) != NOBODY_UID:
                people[entry[0]] = entry[4]
    return people


def moorages_names(cluster: str, policy: Policy) -> list[str]:
    """What Moorage would take for its own, and so change or remove."""
    names = {f"account {each.account}" for each in policy.associations if owned(each.account)}
    names |= {f"QOS {each.name}" for each in policy.qos if each.name.startswith(qos_prefix(cluster))}
    names |= {f"partition {each.name}" for each in policy.partitions if owned(each.name)}
    names |= {f"reservation {each.name}" for each in policy.reservations if owned(each.name)}
    return sorted(names)


def history(slurm: Slurm, start: datetime, end: datetime) -> Iterator[tuple[datetime, str]]:
    """sacct's text, 30 days at a time, so that slurmdbd never has to hold years of it. Times are UTC."""
    everything = ("--allusers", "--allocations", "--duplicates", f"--clusters={slurm.cluster_name}")
    while start < end:
        until = min(start + SPAN, end)
        period = (f"--starttime={start:%Y-%m-%dT%H:%M:%S}", f"--endtime={until:%Y-%m-%dT%H:%M:%S}")
        text = answer(
            slurm, "sacct", *everything, "--parsable2", f"--format={HISTORY}", *period, timeout=SACCT_SECONDS
        )
        if "\n" in text.strip():
            yield start, text
        start = until
