"""nvidia-smi's forms: `-q -x`, `-q`, `--query-gpu` as CSV, `-L`, and its table. None of them has Xids."""

import csv
import re
from collections.abc import Iterable
from dataclasses import replace
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring

from federation.hardware.gpus.values import MOST_CELSIUS, MOST_WATTS, NoReading, count, figure, first, name
from federation.hardware.records import GpuReading

XML_ROOT = "<nvidia_smi_log>"
LOG_TITLE = "=NVSMI LOG="
TABLE_TITLE = "| NVIDIA-SMI "
CSV_FIELDS = {"index", "uuid", "utilization.gpu", "memory.used", "power.draw", "temperature.gpu"}

# Where the text's name for something, made into a tag, isn't the XML's.
_TAGS = {
    "gpu_uuid": "uuid",
    "gpu_current_temp": "gpu_temp",
    "instantaneous_power_draw": "instant_power_draw",
    "shared_fb_memory_usage": "fb_memory_usage",
    "current": "current_mig",
    "gpu": "gpu_util",
}
# The memory and the module have power readings too, under the same tags.
_POWER = [
    f"{group}/{tag}"
    for group in ("gpu_power_readings", "power_readings")
    for tag in ("power_draw", "average_power_draw", "instant_power_draw")
]
_LISTED = re.compile(r"^GPU (\d{1,3}): (.{1,100}) \(UUID: (\S+)\)((?:\r?\n +MIG .*)*)", re.M)
_TABLE_CARD = re.compile(
    r"^\| +(\d{1,3})  (\S.{0,60}?) {1,40}(?:On|Off) +\|[^|\n]+\| +(\S+) \|\n"
    r"\| *\S+ +(\S+) +\S+ +(\S+) +/[^|\n]+\| *(\S+) / +(\S+) *\| +(\S+) .*\n(.*)",
    re.M,
)
_TABLE_SLICE = re.compile(r"^\| +(\d{1,3}) +\d+ +\d+ +\d+ +\| *\S+ / +(\S+) ", re.M)


def _size(total: object) -> str:
    """Only `-L` names a slice's profile. Without it, a slice goes by its memory."""
    return "unknown" if (size := figure(total)) is None else f"{size:.0f} MiB"


def _errors(gpu: Element, kind: str, bits: str) -> int | None:
    """Up to schema 10 they are single or double bit. Later they are of SRAM, in one or two parts, or DRAM."""
    volatile = gpu.findall("ecc_errors/volatile/*")
    parts = [part.text for part in volatile if part.tag.startswith((f"sram_{kind}", f"dram_{kind}"))]
    return count(*parts, gpu.findtext(f"ecc_errors/volatile/{bits}/total"))


def _reading(index: int, gpu: Element) -> GpuReading:
    sizes = (part.findtext("fb_memory_usage/total") for part in gpu.iter("mig_device"))
    return GpuReading(
        index=index,
        uuid=name(gpu.findtext("uuid")),
        model=name(gpu.findtext("product_name")),
        utilisation=figure(gpu.findtext("utilization/gpu_util"), 100),
        memory_used_mb=figure(gpu.findtext("fb_memory_usage/used")),
        memory_total_mb=figure(gpu.findtext("fb_memory_usage/total")),
        watts=first(map(gpu.findtext, _POWER), MOST_WATTS),
        celsius=figure(gpu.findtext("temperature/gpu_temp"), MOST_CELSIUS),
        ecc_corrected=_errors(gpu, "correctable", "single_bit"),
        ecc_uncorrected=_errors(gpu, "uncorrectable", "double_bit"),
        mig=tuple(map(_size, sizes)) or (None if gpu.findtext("mig_mode/current_mig") == "Enabled" else ()),
    )


def read_xml(text: str) -> list[GpuReading]:
    # Parsing starts at the root, so no DTD is read and no entity can be declared.
    root, end, _ = text[text.index(XML_ROOT) :].partition("</nvidia_smi_log>")
    try:
        return [_reading(*each) for each in enumerate(fromstring(root + end).findall("gpu"))]
    except ParseError as error:
        raise NoReading(f"nvidia-smi's XML is cut short or broken: {error}.") from None


def read_log(text: str) -> list[GpuReading]:
    """`-q` is the XML's tree, written with indents."""
    gpus: list[Element] = []
    path: list[tuple[int, Element]] = []
    for line in filter(str.strip, text.split(LOG_TITLE)[1].splitlines()):
        if not (depth := len(line) - len(line.lstrip())):
            path = [(0, Element("gpu"))] if re.fullmatch(r"GPU [\dA-Fa-f:.]+\s*", line) else []
            gpus += [gpu for _, gpu in path]
        elif path:
            while path[-1][0] >= depth:
                path.pop()
            label, _, value = line.partition(" : ")
            tag = "_".join(label.lower().split())
            path.append((depth, SubElement(path[-1][1], _TAGS.get(tag, tag))))
            path[-1][1].text = value.strip()
    return [_reading(*each) for each in enumerate(gpus)]


def csv_header(line: str) -> list[str]:
    return [cell.partition("[")[0].strip() for cell in line.split(",")]


def read_csv(text: str) -> list[GpuReading]:
    """With its header, and with or without units."""
    heading, *lines = filter(str.strip, text.splitlines())
    header, readings = csv_header(heading), []
    try:
        rows = list(csv.reader(lines, skipinitialspace=True))
    except csv.Error as error:
        raise NoReading(f"nvidia-smi's CSV is broken: {error}.") from None
    for place, cells in enumerate(rows):
        if len(cells) != len(header):
            raise NoReading(f"Row {place + 1} of nvidia-smi's CSV doesn't have its header's columns.")
        cell = dict(zip(header, cells, strict=True)).get
        index, mig = count(cell("index")), cell("mig.mode.current")
        reading = GpuReading(
            index=place if index is None else index,
            uuid=name(cell("uuid")),
            model=name(cell("name")),
            utilisation=figure(cell("utilization.gpu"), 100),
            memory_used_mb=figure(cell("memory.used")),
            memory_total_mb=figure(cell("memory.total")),
            watts=first(map(cell, ("power.draw", "power.draw.average", "power.draw.instant")), MOST_WATTS),
            celsius=figure(cell("temperature.gpu"), MOST_CELSIUS),
            ecc_corrected=count(cell("ecc.errors.corrected.volatile.total")),
            ecc_uncorrected=count(cell("ecc.errors.uncorrected.volatile.total")),
            mig=None if mig in (None, "Enabled") else (),
        )
        readings.append(reading)
    return readings


def read_table(text: str) -> list[GpuReading]:
    slices = _TABLE_SLICE.findall(text)
    return [
        GpuReading(
            index=int(index),
            model=name(model),
            utilisation=figure(busy, 100),
            memory_used_mb=figure(used),
            memory_total_mb=figure(total),
            watts=figure(watts, MOST_WATTS),
            celsius=figure(celsius, MOST_CELSIUS),
            ecc_uncorrected=count(errors),
            mig=tuple(_size(size) for card, size in slices if card == index)
            or (None if "Enabled" in mig else ()),
        )
        for index, model, errors, celsius, watts, used, total, busy, mig in _TABLE_CARD.findall(text)
    ]


def read_list(text: str) -> list[GpuReading]:
    return [
        GpuReading(
            index=int(index),
            uuid=name(uuid),
            model=name(model),
            mig=tuple(map(name, re.findall(r"^ +MIG (\S+)", slices, re.M))),
        )
        for index, model, uuid, slices in _LISTED.findall(text)
    ]


def with_list(readings: Iterable[GpuReading], text: str) -> list[GpuReading]:
    """`-L`, if it came first, has the profiles, and the indexes, which a card that is lost would shift."""
    listed = {card.uuid: card for card in reversed(read_list(text))}
    return [
        replace(reading, index=card.index, mig=card.mig or reading.mig)
        if (card := listed.get(reading.uuid))
        else reading
        for reading in readings
    ]
