"""The Redfish resources, by their paths below the service root."""

from collections.abc import Iterable
from typing import Any

from portal.sandbox.bmc import readings
from portal.sandbox.bmc.state import Hardware
from portal.sandbox.slurm_conf import Node

Resource = dict[str, Any]
ROOT = "/redfish/v1"
SESSIONS = "/SessionService/Sessions"
RESETS = ("On", "ForceOn", "ForceOff", "GracefulShutdown", "GracefulRestart", "ForceRestart", "PowerCycle")
BOOT = {  # each one's default comes first
    "BootSourceOverrideTarget": ("None", "Pxe", "Cd", "Usb", "Hdd", "BiosSetup", "UefiHttp"),
    "BootSourceOverrideEnabled": ("Disabled", "Once", "Continuous"),
    "BootSourceOverrideMode": ("UEFI", "Legacy"),
}
FIRMWARE = {"BMC": "1.4.2", "BIOS": "2.1.0", "GPU": "96.00.74.00.0D"}
SEVERITIES = ("OK", "Warning", "Critical")


def link(path: str) -> Resource:
    return {"@odata.id": f"{ROOT}{path}"}


def resource(path: str, kind: str, name: str, **fields: Any) -> Resource:
    head = {"@odata.type": f"#{kind}.{kind.partition('.')[0]}", "Id": path.rpartition("/")[2], "Name": name}
    return {**link(path), **head, **fields}


def collection(path: str, kind: str, members: Iterable[Resource]) -> Resource:
    listed = list(members)
    head = {"@odata.type": f"#{kind}Collection.{kind}Collection", "Name": f"{kind} Collection"}
    return {**link(path), **head, "Members@odata.count": len(listed), "Members": listed}


def _with_members(path: str, kind: str, members: list[Resource]) -> list[Resource]:
    return [collection(path, kind, ({"@odata.id": member["@odata.id"]} for member in members)), *members]


def _status(health: str = "OK", state: str = "Enabled") -> Resource:
    return {"State": state, "Health": health}


def _health(hardware: Hardware, fault: str, health: str) -> str:
    return health if hardware.fault(fault) else "OK"


def _by_path(resources: Iterable[Resource]) -> dict[str, Resource]:
    return {one["@odata.id"].removeprefix(ROOT): one for one in resources}


def of_service(nodes: Iterable[str]) -> dict[str, Resource]:
    kinds = {"Systems": "ComputerSystem", "Chassis": "Chassis", "Managers": "Manager"}
    inventory = "/UpdateService/FirmwareInventory"
    root = resource(
        "",
        "ServiceRoot.v1_5_0",
        "The sandbox's emulated BMCs",
        Id="RootService",
        RedfishVersion="1.6.0",
        UUID=readings.uuid_of("sandbox"),
        Links={"Sessions": link(SESSIONS)},
        Oem={"Moorage": {"Emulated": True}},
        **{name: link(f"/{name}") for name in (*kinds, "SessionService", "UpdateService")},
    )
    firmware = [
        resource(f"{inventory}/{name}", "SoftwareInventory.v1_2_0", name, Version=version, Status=_status())
        for name, version in FIRMWARE.items()
    ]
    return _by_path(
        [
            root,
            *(
                collection(f"/{n}", kind, (link(f"/{n}/{node}") for node in nodes))
                for n, kind in kinds.items()
            ),
            resource("/SessionService", "SessionService.v1_1_0", "Sessions", Sessions=link(SESSIONS)),
            resource(
                "/UpdateService",
                "UpdateService.v1_2_0",
                "Updates",
                FirmwareInventory=link(inventory),
                Actions={},
            ),
            *_with_members(inventory, "SoftwareInventory", firmware),
        ]
    )


def of_node(node: Node, hardware: Hardware, booting: bool, watts: int) -> dict[str, Resource]:
    system, chassis, manager = (f"/{kind}/{node.name}" for kind in ("Systems", "Chassis", "Managers"))
    healths = [_health(hardware, fault, "Critical") for fault in ("critical", "persistent")]
    health = max(*healths, _health(hardware, "warning", "Warning"), key=SEVERITIES.index)
    shared: Resource = {
        "Manufacturer": "Moorage",
        "Model": f"Emulated {node.gpus}x {(node.gpu_model or 'GPU').upper()}",
        "SerialNumber": f"EMU{readings.uuid_of(node.name)[:8].upper()}",
        "PowerState": "On" if hardware.on else "PoweringOn" if booting else "Off",
        "Status": {**_status(health, "Enabled" if hardware.on else "StandbyOffline"), "HealthRollup": health},
    }
    target = "BootSourceOverrideTarget"
    reset = {
        "target": f"{ROOT}{system}/Actions/ComputerSystem.Reset",
        "ResetType@Redfish.AllowableValues": RESETS,
    }
    computer = resource(
        system,
        "ComputerSystem.v1_13_0",
        node.name,
        **shared,
        SystemType="Physical",
        HostName=node.name,
        UUID=readings.uuid_of(node.name),
        BiosVersion=FIRMWARE["BIOS"],
        Boot={name: hardware.boot.get(name, values[0]) for name, values in BOOT.items()}
        | {f"{target}@Redfish.AllowableValues": BOOT[target]},
        ProcessorSummary={"Count": 1, "Model": "Emulated CPU", "Status": _status(healths[0])},
        MemorySummary={"TotalSystemMemoryGiB": 500, "Status": _status()},
        Processors=link(f"{system}/Processors"),
        LogServices=link(f"{system}/LogServices"),
        Links={"Chassis": [link(chassis)], "ManagedBy": [link(manager)]},
        Actions={"#ComputerSystem.Reset": reset},
    )
    enclosure = resource(
        chassis,
        "Chassis.v1_10_0",
        node.name,
        **shared,
        ChassisType="RackMount",
        Power=link(f"{chassis}/Power"),
        Thermal=link(f"{chassis}/Thermal"),
        Links={"ComputerSystems": [link(system)], "ManagedBy": [link(manager)]},
    )
    controller = resource(
        manager,
        "Manager.v1_5_0",
        f"BMC of {node.name}",
        ManagerType="BMC",
        Model="Emulated BMC",
        FirmwareVersion=FIRMWARE["BMC"],
        Status=_status(),
        VirtualMedia=link(f"{manager}/VirtualMedia"),
        Links={"ManagerForServers": [link(system)], "ManagerForChassis": [link(chassis)]},
    )
    return _by_path(
        [
            computer,
            enclosure,
            controller,
            _power(f"{chassis}/Power", node, hardware, watts),
            _thermal(f"{chassis}/Thermal", node, hardware),
            *_processors(f"{system}/Processors", node, hardware),
            *_log(f"{system}/LogServices", hardware),
            *_media(f"{manager}/VirtualMedia", hardware),
        ]
    )


def _parts(path: str, name: str, parts: list[Resource]) -> Resource:
    return {name: [{**link(f"{path}#/{name}/{n}"), "MemberId": str(n), **p} for n, p in enumerate(parts)]}


def _power(path: str, node: Node, hardware: Hardware, watts: int) -> Resource:
    control = {
        "Name": "System Power Control",
        "PowerConsumedWatts": watts,
        "PowerCapacityWatts": readings.most_watts(node),
        "PowerLimit": {"LimitInWatts": hardware.cap_watts, "LimitException": "LogEventOnly"},
        "Status": _status(),
    }
    supplies = [
        {"Name": name, "PowerCapacityWatts": readings.most_watts(node), "Status": _status(health)}
        for name, health in (("PSU1", _health(hardware, "persistent", "Critical")), ("PSU2", "OK"))
    ]
    parts = _parts(path, "PowerControl", [control]) | _parts(path, "PowerSupplies", supplies)
    return resource(path, "Power.v1_5_0", "Power", **parts)


def _thermal(path: str, node: Node, hardware: Hardware) -> Resource:
    inlet = readings.inlet_celsius(node, hardware)
    temperatures = [
        {
            "Name": name,
            "PhysicalContext": context,
            "ReadingCelsius": celsius,
            "UpperThresholdCritical": most,
            "Status": _status(),
        }
        for name, context, celsius, most in (
            ("Inlet Temp", "Intake", inlet, 47),
            ("CPU1 Temp", "CPU", inlet + 25 if hardware.on else None, 95),
        )
    ]
    first = (2100, "Warning") if hardware.fault("warning") else (7200, "OK")
    fans = [
        {"Name": f"Fan{n}", "Reading": rpm * hardware.on, "ReadingUnits": "RPM", "Status": _status(health)}
        for n, (rpm, health) in enumerate([first, (7200, "OK")], 1)
    ]
    parts = _parts(path, "Temperatures", temperatures) | _parts(path, "Fans", fans)
    return resource(path, "Thermal.v1_5_0", "Thermal", **parts)


def _processors(path: str, node: Node, hardware: Hardware) -> list[Resource]:
    kind, title = "Processor.v1_5_0", readings.card_of(node).title
    cpu = {"ProcessorType": "CPU", "Model": "Emulated CPU", "TotalCores": 64, "TotalThreads": 64}
    gpu = {"ProcessorType": "GPU", "Model": title, "Manufacturer": title.split()[0], "Status": _status()}
    members = [
        resource(
            f"{path}/CPU1", kind, "CPU1", **cpu, Status=_status(_health(hardware, "critical", "Critical"))
        ),
        *(resource(f"{path}/GPU{n}", kind, f"GPU{n}", **gpu) for n in readings.present_gpus(node, hardware)),
    ]
    return _with_members(path, "Processor", members)


def _log(path: str, hardware: Hardware) -> list[Resource]:
    where = f"{path}/SEL/Entries"
    entries = [
        resource(
            f"{where}/{entry['number']}",
            "LogEntry.v1_4_0",
            "Log Entry",
            EntryType="SEL",
            Created=entry["at"],
            Severity=entry["severity"],
            Message=entry["message"],
        )
        for entry in hardware.log
    ]
    service = resource(
        f"{path}/SEL", "LogService.v1_1_0", "System Event Log", Entries=link(where), ServiceEnabled=True
    )
    return [*_with_members(path, "LogService", [service]), collection(where, "LogEntry", entries), *entries]


def _media(path: str, hardware: Hardware) -> list[Resource]:
    drive = resource(
        f"{path}/CD",
        "VirtualMedia.v1_3_0",
        "Virtual CD",
        MediaTypes=["CD", "DVD"],
        Image=hardware.image,
        Inserted=hardware.image is not None,
        ConnectedVia="URI" if hardware.image else "NotConnected",
        WriteProtected=True,
        Actions={
            f"#VirtualMedia.{action}": {"target": f"{ROOT}{path}/CD/Actions/VirtualMedia.{action}"}
            for action in ("InsertMedia", "EjectMedia")
        },
    )
    return _with_members(path, "VirtualMedia", [drive])
