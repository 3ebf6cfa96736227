"""Finding out what a BMC has, and where. This seldom changes, so polls reuse it."""

import re
from contextlib import suppress
from dataclasses import dataclass

from federation.hardware.bmc import BmcError, Declined, Inventory
from federation.hardware.redfish.documents import (
    Document,
    at,
    is_absent,
    link,
    links,
    number,
    part,
    parts,
    text,
)
from federation.hardware.redfish.visit import ROOT, Visit

RESET = "#ComputerSystem.Reset"
SMALL_PARTS = ("Card", "Component", "Module", "StorageEnclosure")
NOT_EVENTS = re.compile(r"dump|journal|postcode|fdr|faultlog|hostlogger|audit|lclog|diag", re.IGNORECASE)
TOTAL_POWER = re.compile(r"total_?(hsc_)?power|pwr_?consumption|pwr_system|system_?power", re.IGNORECASE)
INLET = re.compile(r"inlet|intake|ambient|front_io_temp", re.IGNORECASE)
MOST_LOGS = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Box:
    """A chassis, and the paths of its readings. Each is empty if it has none."""

    path: str
    whole: bool  # it is the machine, and not a board in it
    power: str
    thermal: str
    environment: str
    thermal_metrics: str
    parts: tuple[str, ...]  # fans and power supplies that are resources of their own
    power_sensor: str
    inlet_sensor: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    systems: tuple[str, ...]  # the host first
    boxes: tuple[Box, ...]
    managers: tuple[str, ...]
    gpus: tuple[tuple[str, str], ...]  # each one's path, and that of its readings
    logs: tuple[str, ...]
    events: str
    inventory: Inventory
    emulated: bool


def _is_board(path: str, system: Document) -> bool:
    return path.rpartition("/")[2].startswith("HGX") or text(system, "SystemType") == "DPU"


def find_systems(visit: Visit) -> list[str]:
    """The host, and then boards that appear as systems of their own. It never guesses between hosts."""
    if named := visit.access.address.system:
        return [named]
    collection = link(visit.get(ROOT), "Systems")
    if not collection:
        raise Declined("The BMC's service root has no Systems.")
    visit.get(collection)
    paths = visit.members(collection)
    hosts = [path for path in paths if not _is_board(path, visit.find(path))] or paths
    if len(hosts) > 1:
        # One that can't be read just now may be a host too.
        hosts = [p for p in hosts if not visit.find(p) or part(visit.find(p), "Actions", RESET)] or hosts
    if not hosts:
        raise BmcError("The BMC lists no system.")
    if len(hosts) > 1:
        raise Declined(f"The BMC has {len(hosts)} systems. End its address with one, such as {hosts[0]}.")
    return [*hosts, *(path for path in paths if path not in hosts and visit.find(path))]


def find_chassis(visit: Visit, systems: list[str]) -> dict[str, bool]:
    """Each one's path, and whether it is the whole machine."""
    linked = [path for path in links(visit.get(systems[0]), "Links", "Chassis") if visit.find(path)]
    if visit.access.address.system:
        return dict.fromkeys(linked, True)
    whole = {path: text(visit.find(path), "ChassisType") not in SMALL_PARTS for path in linked}
    if len(systems) == 1 and any(whole.values()):
        return whole
    listed = [path for path in visit.members(link(visit.get(ROOT), "Chassis")) if "RoT_" not in path]
    for path in listed:
        chassis = visit.find(path)
        holds = links(chassis, "Links", "ComputerSystems")
        inner = link(chassis, "Links", "ContainedBy") or text(chassis, "ChassisType") in SMALL_PARTS
        if chassis and (len(listed) == 1 or (holds and not inner)):
            whole[path] = len(listed) == 1 or systems[0] in holds
    return dict(sorted(whole.items(), key=lambda item: not item[1]))


def find_managers(visit: Visit, systems: list[str]) -> list[str]:
    paths = [path for system in systems for path in links(visit.find(system), "Links", "ManagedBy")]
    if not paths and not visit.access.address.system:
        paths = visit.members(link(visit.get(ROOT), "Managers"))
    return [path for path in dict.fromkeys(paths) if visit.find(path)]


def _readable(visit: Visit, document: Document, name: str) -> str:
    return path if visit.find(path := link(document, name)) else ""


def _box(visit: Visit, path: str, whole: bool) -> Box:
    chassis = visit.find(path)
    power, thermal = _readable(visit, chassis, "Power"), _readable(visit, chassis, "Thermal")
    metered = any(
        number(control, "PowerConsumedWatts") for control in parts(visit.find(power), "PowerControl")
    )
    cooling = {} if thermal or not whole else visit.find(link(chassis, "ThermalSubsystem"))
    supply = {} if power or not whole else visit.find(link(chassis, "PowerSubsystem"))
    sensors = visit.members(link(chassis, "Sensors")) if whole and not (metered and thermal) else []

    def sensor(pattern: re.Pattern[str]) -> str:
        return next((s for s in sensors if pattern.search(s.rpartition("/")[2]) and visit.find(s)), "")

    return Box(
        path=path,
        whole=whole,
        power=power,
        thermal=thermal,
        environment="" if metered and thermal else _readable(visit, chassis, "EnvironmentMetrics"),
        thermal_metrics=_readable(visit, cooling, "ThermalMetrics"),
        parts=(*visit.each(link(cooling, "Fans")), *visit.each(link(supply, "PowerSupplies"))),
        power_sensor="" if metered else sensor(TOTAL_POWER),
        inlet_sensor="" if thermal else sensor(INLET),
    )


def _gpus(visit: Visit, systems: list[str]) -> dict[str, Document]:
    found = {
        path: processor
        for system in systems
        for path, processor in visit.each(link(visit.find(system), "Processors")).items()
        if text(processor, "ProcessorType") == "GPU" and not is_absent(processor)
    }
    return dict(sorted(found.items(), key=lambda item: re.sub(r"\d+", lambda n: n[0].zfill(9), item[0])))


def _gpu_readings(visit: Visit, gpu: Document) -> str:
    if own := _readable(visit, gpu, "EnvironmentMetrics"):
        return own
    chassis = visit.find(link(gpu, "Links", "Chassis"))
    return (
        _readable(visit, chassis, "EnvironmentMetrics") if text(chassis, "ChassisType") in SMALL_PARTS else ""
    )


def _logs(visit: Visit, owners: list[str]) -> tuple[str, ...]:
    services = [path for owner in owners for path in visit.members(link(visit.find(owner), "LogServices"))]
    wanted = [path for path in services if not NOT_EVENTS.search(path.rpartition("/")[2])]
    entries = filter(None, (link(visit.find(path), "Entries") for path in wanted))
    return tuple(dict.fromkeys(entries))[:MOST_LOGS]


def _stream(events: Document) -> str:
    path = "" if events.get("ServiceEnabled") is False else text(events, "ServerSentEventUri")
    if path and "?" not in path and at(events, "SSEFilterPropertiesSupported", "EventFormatType") is True:
        return f"{path}?$filter=EventFormatType eq Event"  # and no telemetry
    return path


def _inventory(visit: Visit, host: str, boxes: tuple[Box, ...], versioned: list[str]) -> Inventory:
    system = visit.get(host)
    firmware = {"BIOS": text(system, "BiosVersion")}
    for path in versioned:
        name = path.rpartition("/")[2]
        label = f"BMC {name}" if "/Managers/" in path and "BMC" not in name.upper() else name
        firmware[label] = text(visit.find(path), "FirmwareVersion")
    if not visit.access.address.system:
        with suppress(BmcError):  # it is the slowest part of many BMCs, and the least needed
            updates = visit.find(link(visit.get(ROOT), "UpdateService"))
            for path in visit.members(link(updates, "FirmwareInventory")):
                name = path.rpartition("/")[2]
                if not name.startswith(("Previous", "Available")) and (item := visit.find(path)):
                    label = text(item, "Name")
                    generic = not label or label in firmware or "Inventory" in label
                    firmware[name if generic else label] = text(item, "Version")

    def said(key: str) -> str:
        return next(filter(None, (text(d, key) for d in (system, *(visit.find(b.path) for b in boxes)))), "")

    cpus = number(system, "ProcessorSummary", "Count")
    return Inventory(
        manufacturer=said("Manufacturer"),
        model=said("Model"),
        serial=said("SerialNumber"),
        cpu_model=text(system, "ProcessorSummary", "Model"),
        cpus=int(cpus) if cpus else None,
        memory_gib=number(system, "MemorySummary", "TotalSystemMemoryGiB") or None,
        firmware={name: version for name, version in firmware.items() if version},
    )


def survey(visit: Visit) -> Layout:
    root, systems = visit.get(ROOT), find_systems(visit)
    boxes = tuple(_box(visit, path, whole) for path, whole in find_chassis(visit, systems).items())
    managers, gpus = find_managers(visit, systems), _gpus(visit, systems)
    readings = tuple((path, _gpu_readings(visit, gpu)) for path, gpu in gpus.items())
    logs: tuple[str, ...] = ()
    events: Document = {}
    try:
        logs = _logs(visit, [*systems, *managers, *(box.path for box in boxes if box.whole)])
        events = visit.find(link(root, "EventService"))
    except BmcError as error:  # its health can be read without them
        visit.busy = error
    return Layout(
        systems=tuple(systems),
        boxes=boxes,
        managers=tuple(managers),
        gpus=readings,
        logs=logs,
        events=_stream(events),
        emulated=at(root, "Oem", "Moorage", "Emulated") is True,
        inventory=_inventory(visit, systems[0], boxes, [*managers, *gpus]),
    )
