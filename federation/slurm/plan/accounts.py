from collections.abc import Iterable, Iterator
from operator import attrgetter

from federation.slurm.plan.steps import (
    Found,
    Settings,
    Step,
    grouped,
    limit_settings,
    listed,
    sacctmgr,
    words,
)
from federation.slurm.records import Association, Policy
from tenants.slurm_names import owned

Key = tuple[str, str, str]


def _key(association: Association) -> Key:
    return association.account, association.user, association.partition


def _changes(wanted: Association, found: Association | None) -> Settings:
    found = found or Association(account=wanted.account, parent=wanted.parent)
    changed = {}
    if wanted.parent != found.parent:
        changed["Parent"] = wanted.parent
    if (wanted.qos, wanted.default_qos) != (found.qos, found.default_qos):
        changed |= {"QOS": listed(wanted.qos), "DefaultQOS": wanted.default_qos}
    return tuple((changed | limit_settings(wanted.limits, found.limits)).items())


def _blocks(associations: Iterable[Association]) -> Iterator[tuple[str, str, str]]:
    """Lists of users, accounts and partitions whose every combination is one of the associations."""
    by_member = grouped(associations, lambda a: (a.user, a.account, bool(a.partition)))
    members = [
        (user, account, listed(a.partition for a in group)) for (user, account, _), group in by_member.items()
    ]
    by_account = grouped(members, lambda member: member[1:])
    accounts = [(listed(m[0] for m in group), *place) for place, group in by_account.items()]
    for (users, partitions), group in grouped(accounts, lambda account: (account[0], account[2])).items():
        yield users, listed(account[1] for account in group), partitions


def _accounts(here: str, wanted: list[Association], ours: dict[Key, Association]) -> Iterator[Step]:
    parents_first = sorted(wanted, key=lambda a: owned(a.parent))
    changes = grouped(
        parents_first, lambda a: ("" if _key(a) in ours else a.parent, _changes(a, ours.get(_key(a))))
    )
    for (new_under, settings), group in changes.items():
        names, told = listed(a.account for a in group), words(settings)
        if new_under:
            add = ("add", "account", names, here, f"parent={new_under}")
            yield sacctmgr(f"Add account {names}: {' '.join(told)}", *add, *told)
        elif settings:
            where = ("modify", "account", "where", f"name={names}", here, "set")
            yield sacctmgr(f"Set account {names}: {' '.join(told)}", *where, *told)


def _users(here: str, wanted: list[Association], ours: dict[Key, Association]) -> Iterator[Step]:
    changes = grouped(wanted, lambda a: (_key(a) in ours, _changes(a, ours.get(_key(a)))))
    for (exists, settings), group in changes.items():
        for users, accounts, partitions in _blocks(group) if settings else ():
            which, told = (f"account={accounts}", f"partition={partitions}", here), words(settings)
            if exists:
                where = ("modify", "user", "where", f"name={users}", *which, "set")
                yield sacctmgr(f"Set user {users} in {accounts}: {' '.join(told)}", *where, *told)
            else:
                yield sacctmgr(f"Add user {users} to {accounts}", "add", "user", users, *which, *told)


def _defaults(here: str, wanted: Policy, found: Found) -> Iterator[Step]:
    """Slurm won't take a user out of their default account while they have others."""
    staying = [a for a in found.policy.associations if not owned(a.account)] + list(wanted.associations)
    accounts = {
        user: [a.account for a in group] for user, group in grouped(staying, attrgetter("user")).items()
    }
    defaults = {entry.user: entry.default_account for entry in found.users}
    moving = [
        u for u, default in defaults.items() if owned(default) and default not in accounts.get(u, [default])
    ]
    for account, users in grouped(moving, lambda user: accounts[user][0]).items():
        where = ("modify", "user", "where", f"name={listed(users)}", here, "set")
        description = f"Make {account} the default account of {listed(users)}"
        yield sacctmgr(description, *where, f"DefaultAccount={account}")


def _removals(here: str, wanted: Policy, found: Found, ours: dict[Key, Association]) -> Iterator[Step]:
    keep = set(map(_key, wanted.associations))
    members = {(account, user) for account, user, _ in keep}
    extra = [association for key, association in ours.items() if key not in keep]
    leaving = [
        Association(account=a.account, user=a.user) for a in extra if a.user and _key(a)[:2] not in members
    ]
    # A default account can go only once it is its user's last, and not in a call with users who have others.
    staying = {a.user for a in found.policy.associations if not owned(a.account)}
    staying |= {a.user for a in wanted.associations}
    last = {(entry.default_account, entry.user) for entry in found.users if entry.user not in staying}
    first = [a for a in leaving if _key(a)[:2] not in last]
    for users, accounts, _ in (*_blocks(first), *_blocks(a for a in leaving if _key(a)[:2] in last)):
        where = ("delete", "user", "where", f"name={users}", f"account={accounts}", here)
        yield sacctmgr(f"Remove user {users} from {accounts}", *where)
    for users, accounts, partitions in _blocks(a for a in extra if a.user and _key(a)[:2] in members):
        where = ("delete", "user", "where", f"name={users}", f"account={accounts}", here)
        description = f"Remove user {users} from {accounts} in {partitions or 'any partition'}"
        yield sacctmgr(description, *where, f"partition={partitions or chr(34) * 2}")
    if names := listed(a.account for a in extra if not a.user):
        yield sacctmgr(f"Remove account {names}", "delete", "account", "where", f"name={names}", here)


def account_steps(cluster: str, wanted: Policy, found: Found) -> list[Step]:
    here = f"cluster={cluster}"
    ours = {_key(a): a for a in found.policy.associations if owned(a.account)}
    return [
        *_accounts(here, [a for a in wanted.associations if not a.user], ours),
        *_users(here, [a for a in wanted.associations if a.user], ours),
        *_defaults(here, wanted, found),
        *_removals(here, wanted, found, ours),
    ]


def forgetting_steps(unused: Iterable[str]) -> list[Step]:
    """Removing an account from a cluster leaves its name in the slurmdbd. Its jobs stay on record anyway."""
    names = listed(filter(owned, unused))
    return (
        [sacctmgr(f"Forget account {names}", "delete", "account", "where", f"name={names}")] if names else []
    )
