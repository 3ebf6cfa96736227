"""The wrapper's part that creates Unix accounts and projects' groups, as root, within the cluster's rules.

Install it, owned by root, beside the wrapper. It needs only Python 3.6 and its standard library.
It never changes or deletes an account, and changes no group but a project's.
"""

import grp
import os
import pwd
import re
import subprocess
import sys
from typing import Any, Callable, Dict, List, Set

FIRST_PERSON_UID = 1000
NOT_PEOPLE = (65534, 65535)
# With its uid at its end, a name can't be one that sudoers or Slurm already trusts, such as admin.
ACCOUNT = re.compile(r"[a-z][a-z0-9]{0,19}-([0-9]{4,10})\Z")
GROUP = re.compile(r"mg_[a-z0-9_-]{1,29}\Z")

Json = Dict[str, Any]


class Refusal(Exception):
    pass


def find(look_up: Callable[[Any], Any], key: Any) -> Any:
    try:
        return look_up(key)
    except KeyError:
        return None


def require_in_range(number: int, rules: Json, key: str) -> None:
    first, last = rules.get(key, (1, 0))
    if type(number) is not int or not max(first, FIRST_PERSON_UID) <= number <= last or number in NOT_PEOPLE:
        raise Refusal(f"{number} is outside the range of {key} in the cluster's rules")


def group_is_missing(name: str, gid: int) -> bool:
    named, numbered = find(grp.getgrnam, name), find(grp.getgrgid, gid)
    if named and named.gr_gid != gid:
        raise Refusal(f"The group {name} exists, with the gid {named.gr_gid} and not {gid}")
    if numbered and numbered.gr_name != name:
        raise Refusal(f"The gid {gid} belongs to another group")
    return named is None


def account_is_missing(name: str, uid: int, rules: Json) -> bool:
    require_in_range(uid, rules, "uids")
    shape = ACCOUNT.match(name)
    if not shape or shape.group(1) != str(uid):
        raise Refusal(f"{name!r} is not a name that Moorage gives to the uid {uid}")
    named = find(pwd.getpwnam, name)
    if named and named.pw_uid != uid:
        raise Refusal(f"The account {name} exists, with the uid {named.pw_uid} and not {uid}")
    if not named and find(pwd.getpwuid, uid):
        raise Refusal(f"The uid {uid} belongs to another account")
    if not named:
        group_is_missing(name, uid)
    return named is None


def in_moorages_care(name: str, users_gid: int) -> bool:
    """Whether the sudo rule lets Moorage act as it anyway."""
    account = find(pwd.getpwnam, name)
    if not account or account.pw_uid < FIRST_PERSON_UID or account.pw_uid in NOT_PEOPLE:
        return False
    return users_gid in os.getgrouplist(name, account.pw_gid)


def plan(request: Json, rules: Json) -> Json:
    """What is missing or differs, and by name, why anything can't be had."""
    users = find(grp.getgrnam, rules.get("group", "moorage-users"))
    if users is None:
        sys.exit("moorage-as-user: the group that the cluster's rules name does not exist")
    accounts: List[Json] = []
    groups: List[Json] = []
    problems: Dict[str, str] = {}
    for account in request["accounts"]:
        try:
            if account_is_missing(account["name"], account["uid"], rules):
                accounts.append(account)
        except Refusal as why:
            problems[account["name"]] = str(why)
    allowed: Set[str] = {account["name"] for account in accounts}
    named = {name for group in request["groups"] for name in group["members"]} - problems.keys()
    allowed.update(name for name in named if in_moorages_care(name, users.gr_gid))
    for group in request["groups"]:
        try:
            require_in_range(group["gid"], rules, "gids")
            if not GROUP.match(group["name"]) or group["gid"] == users.gr_gid:
                raise Refusal(f"{group['name']!r} is not the name of a project's group")
            new = group_is_missing(group["name"], group["gid"])
        except Refusal as why:
            problems[group["name"]] = str(why)
            continue
        members = sorted(allowed.intersection(group["members"]))
        if new or members != sorted(grp.getgrnam(group["name"]).gr_mem):
            groups.append(dict(group, members=members, new=new))
    return {"accounts": accounts, "groups": groups, "problems": problems}


def run(*argv: str) -> None:
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
    status = subprocess.call(argv, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=30)
    if status:
        sys.exit(f"moorage-as-user: {argv[0]} failed")


def create_account(name: str, uid: int, rules: Json) -> None:
    if group_is_missing(name, uid):
        run("groupadd", f"--gid={uid}", name)
    run(
        "useradd",
        f"--uid={uid}",
        f"--gid={uid}",
        "--groups=" + rules.get("group", "moorage-users"),
        "--home-dir=" + os.path.join(rules.get("homes", "/home"), name),
        "--shell=" + rules.get("shell", "/bin/bash"),
        "--create-home",
        "--key=HOME_MODE=0700",
        "--no-log-init",
        "--password=*",  # none can match it; with the usual "!", an sshd without PAM refuses keys too
        name,
    )


def answer(request: Json, rules: Json) -> Json:
    planned = plan(request, rules)
    if request["verb"] == "apply":
        if planned["problems"]:
            sys.exit("moorage-as-user: " + "; ".join(planned["problems"].values()))
        for account in planned["accounts"]:
            create_account(account["name"], account["uid"], rules)
        for group in planned["groups"]:
            if group["new"]:
                run("groupadd", f"--gid={group['gid']}", group["name"])
            run("gpasswd", "--members", ",".join(group["members"]), group["name"])
    return planned
