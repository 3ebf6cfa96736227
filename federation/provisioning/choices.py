"""What a site chooses that is no fact of its hosts: where packages come from, and ranges of ids."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

FILE = "choices.yaml"
FIRST_ID, OWN_IDS = 1000, range(64030, 64034)
SLURM_PACKAGES = ("distribution", "schedmd")
GROUPS = (
    "nvidia",
    "nvswitch",
    "dcgm",
    "rocm",
    "fabric",
    "nfs",
    "cephfs",
    "lustre",
    "enroot",
    "pyxis",
    "criu",
    "extra",
)
WORD = re.compile(r"[A-Za-z0-9][\w.+-]*", re.ASCII)
URL = re.compile(r"(https?|file)://[!-~]+")


class DeployError(Exception):
    """Nothing could be tried. It says why, and what to do."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Repository:
    name: str
    url: str
    key: str  # the text of the armoured key that signs it
    suite: str = "./"  # for apt, where a flat repository has no components
    components: str = ""
    only: str = ""  # such as ubuntu22 or rocky9, where hosts differ


@dataclass(frozen=True, slots=True, kw_only=True)
class Choices:
    repositories: tuple[Repository, ...] = ()
    slurm_packages: str = "distribution"
    packages: dict[str, list[str]] = field(default_factory=dict)
    uids: tuple[int, ...] = ()
    gids: tuple[int, ...] = ()
    subnet_manager: bool = False
    fabric_mtu: int = 0


def read_choices(path: Path) -> Choices:
    if not path.exists():
        return Choices()
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
        _require_keys(values, Choices)
        repositories = tuple(_repository(row, path.parent) for row in _list(values, "repositories"))
        ids = {key: _ids(key, values[key]) for key in ("uids", "gids") if key in values}
        choices = Choices(**values | ids | {"repositories": repositories})
        _check(choices)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise DeployError(f"{path}: {error}") from None
    return choices


def _require_keys(values: object, record: type) -> None:
    known = [each.name for each in fields(record)]
    if not isinstance(values, dict):
        raise ValueError(f"write keys and values, of {', '.join(known)}")
    if unknown := [key for key in values if key not in known]:
        raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(known)}")


def _list(values: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(found := values.get(key, []), list):
        raise ValueError(f"{key} must be a list")
    return found


def _repository(row: Any, folder: Path) -> Repository:
    _require_keys(row, Repository)
    row = {key: str(value) for key, value in row.items()}
    if not (WORD.fullmatch(row.get("name", "")) and URL.fullmatch(row.get("url", "")) and row.get("key")):
        raise ValueError("a repository needs a name of one word, a url, and key, the file of its signing key")
    if not all(value.isprintable() for value in row.values()):
        raise ValueError(f"each value of the repository {row['name']} must be one line")
    key = (folder / row["key"]).read_text(errors="replace")
    if "BEGIN PGP PUBLIC KEY BLOCK" not in key:
        raise ValueError(f"{row['key']} is no armoured key. Make one with `gpg --export --armor`")
    return Repository(**row | {"key": key})


def _ids(key: str, text: object) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]+)-([0-9]+)", str(text))
    if not found or not FIRST_ID <= int(found[1]) <= int(found[2]):
        raise ValueError(f"{key} must be a range such as 200000-299999, as in MOORAGE_UNIX_{key.upper()}")
    if int(found[1]) <= OWN_IDS[-1] and int(found[2]) >= OWN_IDS[0]:
        raise ValueError(f"{key} must leave out {OWN_IDS[0]}-{OWN_IDS[-1]}, which are Slurm's and Moorage's")
    return int(found[1]), int(found[2])


def _check(choices: Choices) -> None:
    if choices.slurm_packages not in SLURM_PACKAGES:
        raise ValueError(f"slurm_packages must be {' or '.join(SLURM_PACKAGES)}")
    for name, kind in ("subnet_manager", bool), ("fabric_mtu", int), ("packages", dict):
        if type(getattr(choices, name)) is not kind:
            raise ValueError(f"{name} has the wrong type")
    for group in choices.packages:
        if group not in GROUPS:
            raise ValueError(f"packages has no group {group!r}; the groups are {', '.join(GROUPS)}")
        if not all(isinstance(name, str) and WORD.fullmatch(name) for name in _list(choices.packages, group)):
            raise ValueError(f"packages.{group} must hold packages' names")
