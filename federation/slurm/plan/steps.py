from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from federation.slurm.records import Policy, UserAccount

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Settings = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Found:
    """All of a cluster's policy, the site's own included."""

    policy: Policy
    users: tuple[UserAccount, ...] = ()
    partitions_file: str = ""


@dataclass(frozen=True, slots=True)
class Step:
    description: str
    argv: tuple[str, ...]
    stdin: str = ""


def sacctmgr(description: str, *words: str) -> Step:
    return Step(description, ("sacctmgr", "--immediate", *words))


def listed(names: Iterable[str]) -> str:
    return ",".join(sorted(set(names)))


def words(settings: Settings) -> list[str]:
    return [f"{name}={value}" for name, value in settings]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _amounts(tres: str) -> dict[str, str]:
    return dict(item.partition("=")[::2] for item in tres.split(",") if item)


def limit_settings(wanted: Mapping[str, str], found: Mapping[str, str]) -> dict[str, str]:
    """What to set so that exactly the wanted limits remain. -1 clears a limit, or one TRES of it."""
    settings = {}
    for name in sorted(wanted.keys() | found.keys()):
        want, have = wanted.get(name, ""), found.get(name, "")
        if "=" in want + have:
            if _amounts(want) != _amounts(have):
                amounts = dict.fromkeys(_amounts(have), "-1") | _amounts(want)
                settings[name] = ",".join(map("=".join, amounts.items()))
        elif want != have:
            settings[name] = want or "-1"
    return settings
