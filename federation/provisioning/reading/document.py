"""An inventory as YAML. Its keys are the records' fields."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from federation.provisioning.inventory import Cloud, InventoryError, Mount
from federation.provisioning.reading import values
from federation.provisioning.reading.draft import Draft, Entry
from federation.provisioning.reading.hosts import READERS
from tenants.document import Value, read_document

SETTINGS: Mapping[str, Callable[[str], object]] = {
    "cluster": values.slug,
    "region": values.slug,
    "ssh_user": values.account,
    "shared": values.path,
    "fabric": values.one_of(("infiniband", "roce")),
    "fabric_interface": values.interface,
    "containers": values.flag,
    "live": values.flag,
    "cgroups": values.flag,
    "kubernetes": values.flag,
}
MOUNT = {
    "kind": values.one_of(("nfs", "cephfs", "lustre")),
    "source": values.matching(r"[\w\[:][\w.:,@=/\[\]+-]*", "what mount takes, such as nas:/export"),
    "path": values.path,
    "options": values.matching(r"[\w.:,@=/+-]*", "options with no spaces, such as vers=4.2,hard"),
}
WAITS = dict.fromkeys(("idle_seconds", "start_seconds", "stop_seconds"), values.whole(1, 65000))
SECTIONS = ("switches", "mounts", "time_servers", "users", "cloud")


def looks_like_yaml(data: bytes) -> bool:
    """For a file whose name doesn't say, such as a pipe."""
    return bool(re.search(rb"(?m)(^|[\r{,\xbf])[ \"']*hosts[\"']? *:", data.replace(b"\0", b"")))


def _read(value: Value, reader: Callable[[str], Any]) -> Any:
    try:
        return reader(value.text())
    except ValueError as error:
        raise value.mistake(f"{value.key} is {value.text()[:60]!r}, but must be {error}.") from None


def _given(fields: Mapping[str, Value], readers: Mapping[str, Callable[[str], object]]) -> dict[str, Any]:
    present = {name: value for name, value in fields.items() if name in readers and not _is_blank(value)}
    return {name: _read(value, readers[name]) for name, value in present.items()}


def _is_blank(value: Value) -> bool:
    return value.is_empty or value.node.value == ""


def _several(value: Value) -> list[Value]:
    """A list of one may be written without its brackets."""
    return [value] if isinstance(value.node.value, str) and not value.is_empty else value.items()


def _entry(item: Value, keys: tuple[str, ...]) -> Entry:
    if not item.is_mapping:
        return Entry(f"Line {item.line}", {"name": item.text()})
    fields = {name: value for name, value in item.fields(["name"], keys).items() if not _is_blank(value)}
    texts = {
        name: " ".join(role.text() for role in _several(value)) if name == "roles" else value.text()
        for name, value in fields.items()
    }
    return Entry(f"Line {item.line}", texts, {name: f"Line {value.line}" for name, value in fields.items()})


def _mounts(section: Value) -> tuple[Mount, ...]:
    mounts = []
    lines: dict[str, int] = {}
    for item in section.items():
        fields = item.fields(["kind", "source", "path"], ["options"])
        read = {name: _read(fields[name], MOUNT[name]) for name in ("kind", "source", "path")}
        mounts.append(Mount(**read | _given(fields, MOUNT)))
        item.only_once(mounts[-1].path, lines)
    return tuple(mounts)


def _users(section: Value) -> tuple[tuple[str, int], ...]:
    users = []
    lines: dict[str, int] = {}
    for name, value in section.entries().items():
        try:
            users.append((values.account(name), _read(value, values.whole(1000, 2**31 - 1))))
        except ValueError as error:
            raise value.mistake(f"{name[:60]!r} must be {error}.") from None
        value.only_once(f"The uid {users[-1][1]}", lines)
    return tuple(users)


def _command(value: Value) -> tuple[str, ...]:
    try:
        words = value.texts() if isinstance(value.node.value, list) else shlex.split(value.text())
    except ValueError as error:
        raise value.mistake(f"{value.key} can't be split into words: {error}.") from None
    if not any("{name}" in word or "{id}" in word for word in words):
        raise value.mistake(f"{value.key} doesn't say which machine. Put {{name}} or {{id}} in the command.")
    return tuple(words)


def _cloud(section: Value) -> Cloud:
    fields = section.fields(["start", "stop"], WAITS)
    return Cloud(start=_command(fields["start"]), stop=_command(fields["stop"]), **_given(fields, WAITS))


def _time_servers(section: Value) -> tuple[str, ...]:
    return tuple(_read(item, values.address) for item in _several(section))


def read_yaml(data: bytes, cluster: str) -> Draft:
    fields = read_document(data).fields(["hosts"], [*SETTINGS, *SECTIONS])
    settings = _given(fields, SETTINGS)
    if not settings.setdefault("cluster", cluster):
        raise InventoryError("Nothing names the cluster. Add a key `cluster`, or give --cluster.")
    if cluster and settings["cluster"] != cluster:
        raise fields["cluster"].mistake(f"this is the inventory of {settings['cluster']}, not of {cluster}.")
    sections = {"mounts": _mounts, "users": _users, "cloud": _cloud, "time_servers": _time_servers}
    for name, read in sections.items():
        if name in fields and not fields[name].is_empty:
            settings[name] = read(fields[name])
    switches = fields["switches"].items() if "switches" in fields else []
    return Draft(
        settings=settings,
        hosts=tuple(_entry(item, tuple(READERS)[1:]) for item in fields["hosts"].items()),
        switches=tuple(_entry(item, ("uplink",)) for item in switches),
    )
