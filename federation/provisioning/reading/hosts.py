"""From an entry's texts to its hosts."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from federation.catalogue import recognise
from federation.provisioning.inventory import Host, InventoryError, Role
from federation.provisioning.reading import values
from federation.provisioning.reading.draft import Entry
from federation.slurm import hostlist

READERS: Mapping[str, Callable[[str], object]] = {
    "name": values.host_name,
    "address": values.address,
    "roles": values.roles,
    "cpus": values.whole(1, 8192),
    "sockets": values.whole(1, 64),
    "threads_per_core": values.whole(1, 8),
    "memory_mb": values.memory("m"),
    "memory_gb": values.memory("g"),
    "memory": values.memory(""),
    "gpu_model": values.gpu_model,
    "gpus": values.whole(0, 128),
    "gpu_vendor": values.one_of(("nvidia", "amd", "placeholder")),
    "gpu_files": values.gpu_files,
    "switch": values.switch,
    "fabric_address": values.fabric_address,
    "ssh_port": values.whole(1, 65535),
    "host_key": values.host_key,
    "bmc": values.bmc,
    "bmc_fingerprint": values.fingerprint,
    "mac": values.mac,
    "disk": values.disk,
    "cloud": values.flag,
    "cloud_id": values.cloud_id,
}
MEMORIES = ("memory_mb", "memory_gb", "memory")
RANGED = ("address", "fabric_address", "ssh_port", "bmc", "cloud_id")
RANGE = re.compile(r"\[[\d,-]+\]")
MOST_HOSTS = 20_000


def read_value(entry: Entry, name: str, text: str, reader: Callable[[str], Any]) -> Any:
    try:
        return reader(text)
    except ValueError as error:
        shown = "not shown" if "@" in text and name == "bmc" else repr(text[:60])
        raise InventoryError(f"{entry.place_of(name)}: {name} is {shown}, but must be {error}.") from None


def _names(text: str) -> tuple[str, ...]:
    try:
        names = hostlist.expand(text) if "[" in text else (text,)
    except ValueError:
        raise ValueError("a range, such as gpu[01-08]") from None
    if len(names) > MOST_HOSTS:
        raise ValueError(f"{MOST_HOSTS:,} hosts at most")
    return names


def _spread(entry: Entry) -> list[dict[str, str]]:
    """gpu[1-2] at 10.0.0.[11-12] is two hosts, each with its own address."""
    names = read_value(entry, "name", entry.texts["name"], _names)
    spread = [{**entry.texts, "name": name} for name in names]
    for name in RANGED:
        if found := RANGE.search(text := entry.texts.get(name, "")):
            numbers = read_value(entry, name, found[0], _names)
            if len(numbers) != len(names):
                counts = f"{len(numbers)} values for {len(names)} hosts"
                raise InventoryError(f"{entry.place_of(name)}: {name} gives {counts}. Give one for each.")
            for texts, number in zip(spread, numbers, strict=True):
                texts[name] = text.replace(found[0], number, 1)
    return spread


def _vendor(model: str) -> str:
    if card := recognise(model):
        return str(card.vendor)
    return "amd" if re.search(r"amd|radeon|instinct|(?<![a-z])mi\d", model) else "nvidia"


def _fault(host: Host) -> str:
    lacking = [name for name in ("cpus", "memory_mb") if not getattr(host, name)]
    if Role.COMPUTE in host.roles and lacking:
        return f"computes, so it needs {' and '.join(lacking)}. `slurmd -C` there prints what it has"
    if host.gpus and not host.gpu_model:
        return f"has {host.gpus} GPUs, but no gpu_model. Name one, such as h100"
    if host.cpus % ((host.sockets or 1) * host.threads_per_core):
        return f"has {host.cpus} cpus, which its sockets and threads don't divide. Count every thread"
    if host.threads_per_core > 1 and not host.sockets:
        return "has threads_per_core, so it needs sockets too"
    if host.cloud and host.roles != {Role.COMPUTE}:
        return "is a cloud host, which is stopped when idle, so it can only compute"
    return ""


def _host(entry: Entry, texts: Mapping[str, str]) -> Host:
    read = {name: read_value(entry, name, text, READERS[name]) for name, text in texts.items()}
    if len(sizes := [read.pop(name) for name in MEMORIES if name in read]) > 1 and len(set(sizes)) > 1:
        raise InventoryError(f"{entry.where}: {read['name']} has two sizes of memory. Keep one.")
    host = Host(**read, memory_mb=sizes[0] if sizes else 0)
    if "." in host.name:  # slurmd knows itself by its short name
        host = replace(host, name=host.name.partition(".")[0], address=host.address or host.name)
    if host.gpu_model and "gpus" not in read:
        raise InventoryError(f"{entry.where}: {host.name} has a gpu_model, but no gpus. Give their number.")
    if fault := _fault(host):
        raise InventoryError(f"{entry.where}: {host.name} {fault}.")
    if not host.gpus:
        return replace(host, gpu_model="", gpu_vendor="", gpu_files="")
    return replace(host, gpu_vendor=host.gpu_vendor or _vendor(host.gpu_model))


def hosts_of(entry: Entry) -> list[Host]:
    if "name" not in entry.texts:
        raise InventoryError(f"{entry.where}: this host has no name.")
    return [_host(entry, texts) for texts in _spread(entry)]
