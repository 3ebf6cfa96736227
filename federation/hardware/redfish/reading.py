"""One poll: power, health and sensors, from the places that a survey found."""

import re
from collections.abc import Iterator

from federation.hardware.bmc import Gpu, Reading, Sensor
from federation.hardware.records import Health, Power
from federation.hardware.redfish.documents import (
    UNWELL,
    Document,
    health_of,
    is_absent,
    link,
    links,
    name_of,
    number,
    part,
    parts,
    power_of,
    text,
    worst,
)
from federation.hardware.redfish.survey import INLET, Box, Layout
from federation.hardware.redfish.visit import Visit

MOST_SENSORS = 400
MOST_FAULTS = 20
INSIDE = re.compile(r"gpu|cpu|p/s|psu|gb\d|pci|nic|ocp", re.IGNORECASE)


def _says(document: Document, name: str) -> Iterator[str]:
    if (health := health_of(document)) in UNWELL:
        said = [text(condition, "Message") for condition in parts(document, "Status", "Conditions")]
        yield from filter(None, said) if any(said) else [f"{name}: {health}"]


def _value(document: Document, *keys: str) -> float | None:
    """A sensor that is switched off still reads 0."""
    working = text(document, "Status", "State") not in ("Absent", "Disabled", "UnavailableOffline")
    return number(document, *keys) if working else None


def _inlet(temperatures: list[Document]) -> float | None:
    """By its name first: some BMCs give every sensor the context of an intake."""
    read = [sensor for sensor in temperatures if _value(sensor, "ReadingCelsius")]
    named = [s for s in read if INLET.search(name_of(s)) and not INSIDE.search(name_of(s))]
    intakes = [sensor for sensor in read if text(sensor, "PhysicalContext") == "Intake"]
    found = [sensor for sensor in named if sensor in intakes] or named or intakes * (len(intakes) == 1)
    return min((sensor["ReadingCelsius"] for sensor in found), default=None)


class _Poll:
    def __init__(self, visit: Visit, layout: Layout) -> None:
        self.visit, self.layout = visit, layout
        self.power = power_of(visit.get(layout.systems[0]))
        self.healths: list[Health] = []
        self.faults: list[str] = []
        self.sensors: list[Sensor] = []
        self.complete = True

    def read(self, path: str) -> Document:
        document = self.visit.find(path)
        self.complete &= bool(document or not path)
        return document

    def judge(self, document: Document, name: str = "") -> Health:
        self.healths.append(health := health_of(document))
        self.faults += _says(document, name or name_of(document))
        return health

    def sense(self, document: Document, kind: str, value: float | None, unit: str) -> None:
        if not is_absent(document):
            self.sensors.append(Sensor(name_of(document), kind, value, unit, self.judge(document)))

    def fans(self, box: Box) -> None:
        for fan in parts(self.read(box.thermal), "Fans"):
            unit = "%" if text(fan, "ReadingUnits") == "Percent" else "RPM"
            self.sense(fan, "fan", _value(fan, "Reading"), unit)
        for fan in [] if box.thermal else parts(self.read(box.environment), "FanSpeedsPercent"):
            name, rpm = text(fan, "DeviceName") or "Fan", number(fan, "SpeedRPM")
            if rpm is None or name.endswith("PWM"):  # OpenBMC gives a duty cycle as a speed
                self.sensors.append(Sensor(name, "fan", number(fan, "Reading") if rpm is None else rpm, "%"))
            else:
                self.sensors.append(Sensor(name, "fan", rpm, "RPM"))

    def temperatures(self, box: Box) -> float | None:
        temperatures = parts(self.read(box.thermal), "Temperatures")
        for sensor in temperatures:
            self.sense(sensor, "temperature", _value(sensor, "ReadingCelsius") or None, "°C")
        summary = part(self.read(box.thermal_metrics), "TemperatureSummaryCelsius")
        for name in ("Intake", "Ambient", "Internal", "Exhaust"):
            if name in summary:
                self.sensors.append(Sensor(name, "temperature", number(summary, name, "Reading"), "°C"))
        if alone := self.read(box.inlet_sensor):
            self.sense(alone, "temperature", _value(alone, "Reading") or None, "°C")
        return (
            _inlet(temperatures) or number(summary, "Intake", "Reading") or _value(alone, "Reading") or None
        )

    def watts(self, box: Box) -> tuple[float | None, float | None]:
        """What it draws, and its cap."""
        power, environment = self.read(box.power), self.read(box.environment)
        for supply in parts(power, "PowerSupplies"):
            self.sense(supply, "power", _value(supply, "PowerInputWatts"), "W")
        for other in (*parts(power, "Voltages"), *map(self.read, box.parts)):
            self.judge(other)
        control = next(iter(parts(power, "PowerControl")), {})
        readings = [
            drawn := _value(control, "PowerConsumedWatts"),
            number(environment, "PowerWatts", "Reading"),
            _value(self.read(box.power_sensor), "Reading"),
        ]
        # A machine that is on draws something, so there 0 means that nothing measures it.
        real = (w for w in readings if w is not None and (w > 0 or (w == 0 and self.power == Power.OFF)))
        watts, limit = next(real, None), part(environment, "PowerLimitWatts")
        if watts is not None:
            self.sensors.append(Sensor(f"Chassis {box.path.rpartition('/')[2]}", "power", watts, "W"))
        if drawn is not None:  # a control that measures nothing holds a placeholder
            return watts, number(control, "PowerLimit", "LimitInWatts")
        return watts, None if text(limit, "ControlMode") == "Disabled" else number(limit, "SetPoint")

    def gpu(self, path: str, readings: str) -> Gpu:
        gpu, measured, name = self.read(path), self.visit.find(readings), path.rpartition("/")[2]
        return Gpu(
            name=name,
            model=text(gpu, "Model"),
            uuid=text(gpu, "UUID"),
            health=self.judge(gpu, name if "GPU" in name.upper() else f"GPU {name}"),
            watts=number(measured, "PowerWatts", "Reading") or None,
            celsius=number(measured, "TemperatureCelsius", "Reading") or None,
        )

    def look_inside(self, system: Document, explained: bool) -> None:
        """Name what makes a system unwell, going down only where it points."""
        before = len(self.faults)
        for condition in parts(system, "Status", "Conditions"):
            self.faults.append(text(condition, "Message"))
        for name, summary in part(system, "Oem", "Hpe", "AggregateHealthStatus").items():
            self.faults += _says(part(summary), text(name))
        for name, collection in ("MemorySummary", "Memory"), ("ProcessorSummary", "Processors"):
            if health_of(part(system, name)) in UNWELL:
                members = self.visit.each(link(system, collection)).values()
                found = [fault for member in members for fault in _says(member, name_of(member))]
                self.faults += found or _says(part(system, name), collection)
        explained |= len(self.faults) > before
        for storage in [] if explained else self.visit.each(link(system, "Storage")).values():
            if health_of(storage) in UNWELL:
                drives = [self.visit.find(path) for path in links(storage, "Drives")[:64]]
                found = [fault for drive in drives for fault in _says(drive, name_of(drive))]
                self.faults += found or _says(storage, name_of(storage))

    def wholes(self) -> None:
        """They repeat the health of their parts, so they are named only when no part explains it."""
        systems = {path: self.read(path) for path in self.layout.systems}
        chassis = {box.path: self.read(box.path) for box in self.layout.boxes}
        of_parts, before = worst(self.healths), len(self.faults)
        for system in systems.values():
            if (health := health_of(system)) in UNWELL:
                self.look_inside(system, explained=of_parts in (health, Health.CRITICAL))
        found_inside = any(self.faults[before:])
        for kind, documents in ("System", systems), ("Chassis", chassis):
            for path, document in documents.items():
                self.healths.append(health := health_of(document))
                if not found_inside and of_parts not in (health, Health.CRITICAL):
                    self.faults += _says(document, f"{kind} {path.rpartition('/')[2]}")
        for manager in map(self.read, self.layout.managers):
            if health_of(manager) in UNWELL:  # which stops no job
                self.healths.append(Health.WARNING)
                self.faults += _says(manager, "The BMC itself")


def read(visit: Visit, layout: Layout) -> tuple[Reading, bool]:
    """And whether all that the survey found was there."""
    poll = _Poll(visit, layout)
    watts = celsius = cap = None
    for box in layout.boxes:
        inlet, (drawn, limit) = poll.temperatures(box), poll.watts(box)
        poll.fans(box)
        if box.whole:
            celsius = celsius or inlet
            watts, cap = (drawn, limit) if watts is None else (watts, cap)
    gpus = tuple(poll.gpu(*paths) for paths in layout.gpus)
    poll.wholes()
    health = worst(poll.healths)
    if health == Health.OK and not poll.complete:
        health = Health.UNKNOWN  # the part that didn't answer may be the faulty one
    reading = Reading(
        power=poll.power,
        health=health,
        faults=tuple(dict.fromkeys(map(visit.hide, filter(None, poll.faults))))[:MOST_FAULTS],
        watts=watts,
        celsius=celsius,
        cap_watts=round(cap) if cap and cap > 0 else None,
        sensors=tuple(poll.sensors[:MOST_SENSORS]),
        gpus=gpus,
        inventory=layout.inventory,
        emulated=layout.emulated,
    )
    return reading, poll.complete
