"""A site file that gives a cluster's accounts their tenants and projects, for the operator to edit."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from federation.adoption.accounts import Account

LONGEST_SLUG, LONGEST_NAME = 40, 150
UNIX_NAME = re.compile(r"(?!root\Z|all\Z)[a-z_][a-z0-9_.-]{0,31}")
EMAIL = re.compile(r"[a-z0-9_+-]+(\.[a-z0-9_+-]+)*@([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z]{2,63}")
HEAD = """\
# Tenants and projects for the Slurm accounts of {cluster}. Edit it, then run `moorage apply FILE --dry-run`.
# Applying it changes none of the site's own accounts.
#
# `slurm_accounts` puts an account's imported history in the project's ledger, which can't be undone.
# A tenant runs work only under a contract, and history within a contract's term is billed.
"""


@dataclass(frozen=True, slots=True)
class Known:
    """What Moorage has already."""

    tenants: Collection[str] = ()
    unix_names: Mapping[str, str] = field(default_factory=dict)  # by email address
    projects: Mapping[str, Collection[str]] = field(default_factory=dict)  # by tenant
    assigned: Mapping[str, str] = field(default_factory=dict)  # each account's tenant


@dataclass(frozen=True, slots=True)
class Proposal:
    text: str
    tenants: int
    projects: int
    people: int
    left_out: Mapping[str, str]  # why, by Unix name


def slug_for(name: str, taken: Collection[str] = ()) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    base = re.sub(r"[^a-z0-9]+", "-", letters).strip("-") or "account"
    slug, number = base[:LONGEST_SLUG].rstrip("-"), 1
    while slug in taken:
        number += 1
        slug = f"{base[: LONGEST_SLUG - len(str(number)) - 1].rstrip('-')}-{number}"
    return slug


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _quoted(text: str) -> str:
    return json.dumps(_one_line(text), ensure_ascii=False)


class _People:
    """Slurm has no email addresses. They come from Moorage, the Unix account's comment, or a domain."""

    def __init__(self, names: set[str], gecos: Mapping[str, str], known: Known, domain: str) -> None:
        owners = {name: email for email, name in known.unix_names.items()}
        self.emails = {name: owners[name] for name in names if name in owners}
        self.new: dict[str, str] = {}  # the full names of those whom Moorage doesn't know by their Unix name
        self.left_out: dict[str, str] = {}
        held = dict(known.unix_names)
        for name in sorted(names - owners.keys()):
            stated = re.findall(r"[^\s,<>()]+@[^\s,<>()]+", gecos.get(name, "").lower())
            email = next(filter(EMAIL.fullmatch, [*stated, f"{name}@{domain}"]), "")
            if name not in gecos:
                self.left_out[name] = "has no person's Unix account on the cluster"
            elif not UNIX_NAME.fullmatch(name):
                self.left_out[name] = "has a Unix name that Moorage can't use"
            elif not email:
                self.left_out[name] = "has no email address"
            elif email in held:
                self.left_out[name] = f"would be {email}, whose Unix name is {held[email]}"
            else:
                self.emails[name], held[email] = email, name
                full = gecos[name].split(",")[0]
                self.new[name] = _one_line(re.sub(r"\S+@\S+", "", full))[:LONGEST_NAME].strip()

    def entries(self) -> Iterator[str]:
        for name, full in self.new.items():
            named = f", name: {_quoted(full)}" * bool(full)
            yield f"  - {{email: {_quoted(self.emails[name])}, unix_name: {_quoted(name)}{named}}}"
        for name, why in self.left_out.items():
            yield f"  # - {{email: ADDRESS, unix_name: {_quoted(name)}}}    # {_one_line(why)}"

    def members(self, roles: Mapping[str, str], indent: str) -> Iterator[str]:
        if roles:
            yield f"{indent}members:"
        for name, role in sorted(roles.items()):
            if name in self.emails:
                yield f"{indent}  {_quoted(self.emails[name])}: {role}"
            else:
                yield f"{indent}  # ADDRESS: {role}    # {_one_line(name)}"


def _title(account: Account) -> str:
    """sacctmgr gives an account its own name for a description, unless it is told another."""
    return _quoted((_one_line(account.description) or _one_line(account.name) or "Account")[:LONGEST_NAME])


def _limits(account: Account, cluster: str, indent: str) -> Iterator[str]:
    if account.gpus is not None:
        yield f"{indent}quotas: [{{gpus: {account.gpus}, cluster: {_quoted(cluster)}}}]"
    if account.other_limits:
        limits = " ".join(map("=".join, account.other_limits.items()))
        yield f"{indent}# Not carried over: {_one_line(limits)}"


class _Writer:
    def __init__(self, cluster: str, accounts: Sequence[Account], people: _People, known: Known) -> None:
        self.cluster, self.people, self.known = cluster, people, known
        self.children: dict[str, list[Account]] = defaultdict(list)
        for account in sorted(accounts, key=lambda account: account.name):
            self.children[account.parent].append(account)
        self.taken = set(known.tenants)
        self.tenants = self.projects = 0

    def _below(self, account: Account, over: tuple[Account, ...] = ()) -> Iterator[tuple[Account, ...]]:
        """The path from the top to each account of a tree, parents first."""
        yield (path := (*over, account))
        for child in self.children[account.name]:
            yield from self._below(child, path)

    def _project(self, path: tuple[Account, ...], slug: str) -> Iterator[str]:
        account, indent = path[-1], " " * 8
        self.projects += 1
        yield f"      - slug: {_quoted(slug)}"
        yield f"{indent}name: {_title(account)}"
        yield f"{indent}description: {_quoted(' / '.join(each.name for each in path)[:2000])}"
        yield f"{indent}slurm_accounts: {{{_quoted(self.cluster)}: [{_quoted(account.name)}]}}"
        yield from _limits(account, self.cluster, indent) if len(path) > 1 else ()
        in_charge = {name for each in path for name in each.coordinators}
        roles = {name: "admin" if name in in_charge else "member" for name in account.users}
        yield from self.people.members(roles, indent)

    def tenant(self, top: Account) -> Iterator[str]:
        """Only what is new, so that a later proposal doesn't undo the edits to an earlier one."""
        paths = list(self._below(top))
        done = [self.known.assigned[path[-1].name] for path in paths if path[-1].name in self.known.assigned]
        paths = [path for path in paths if path[-1].name not in self.known.assigned]
        if not (used := [path for path in paths if path[-1].users or not self.children[path[-1].name]]):
            return
        if done:
            slug = done[0]
            yield f"  - slug: {_quoted(slug)}    # has other accounts of {_one_line(top.name)} already"
        else:
            self.tenants += 1
            clashes = (plain := slug_for(top.name)) in self.known.tenants
            slug = slug_for(f"{plain}-{self.cluster}" if clashes else plain, self.taken)
            self.taken.add(slug)
            yield f"  - slug: {_quoted(slug)}" + f"    # another tenant is called {plain}" * clashes
            yield f"    name: {_title(top)}"
            yield from _limits(top, self.cluster, "    ")
            yield from self.people.members(dict.fromkeys(top.coordinators, "owner"), "    ")
        for *_, account in (path for path in paths if path not in used and len(path) > 1):
            if account.gpus is not None or account.other_limits:
                yield f"    # Not carried over: the limits of {_one_line(account.name)}, which has no users."
        yield "    projects:"
        slugs = set(self.known.projects.get(slug, ()))
        for path in used:
            slugs.add(project := slug_for(path[-1].name if len(path) > 1 else "main", slugs))
            yield from self._project(path, project)


def propose(
    cluster: str, accounts: Sequence[Account], gecos: Mapping[str, str], known: Known, email_domain: str = ""
) -> Proposal:
    """An account under root is a tenant. Each in its tree that has users or no children is a project."""
    new = [account for account in accounts if account.name != "root" and account.name not in known.assigned]
    people = _People(
        {name for each in new for name in each.users + each.coordinators}, gecos, known, email_domain
    )
    writer = _Writer(cluster, accounts, people, known)
    tenants = [line for top in writer.children["root"] for line in writer.tenant(top)]
    lines = [HEAD.format(cluster=cluster), "people:", *people.entries(), "", "tenants:", *tenants, ""]
    return Proposal("\n".join(lines), writer.tenants, writer.projects, len(people.emails), people.left_out)
