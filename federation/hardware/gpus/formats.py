"""Telling which tool wrote a body."""

from federation.hardware.gpus import nvidia_smi, rocm_smi
from federation.hardware.gpus.dcgm import read_dcgm
from federation.hardware.gpus.values import MOST_GPUS, NoReading
from federation.hardware.records import GpuReading


def _read(text: str) -> list[GpuReading]:
    # nvidia-smi comes first, since it lists processes, whose names are for tenants to choose.
    forms = {
        nvidia_smi.XML_ROOT: nvidia_smi.read_xml,
        nvidia_smi.LOG_TITLE: nvidia_smi.read_log,
        nvidia_smi.TABLE_TITLE: nvidia_smi.read_table,
    }
    marks = {text.index(mark): mark for mark in forms if mark in text}
    rocm = rocm_smi.START.search(text)
    if rocm and rocm.start() < min(marks, default=len(text)):
        return rocm_smi.read_rocm(text, rocm.start())
    if marks:
        return nvidia_smi.with_list(forms[marks[min(marks)]](text), text[: min(marks)])
    if nvidia_smi.CSV_FIELDS.intersection(nvidia_smi.csv_header(text.lstrip().partition("\n")[0])):
        return nvidia_smi.read_csv(text)
    return read_dcgm(text) or nvidia_smi.read_list(text)


def read_gpus(text: str) -> list[GpuReading]:
    """One reading for each card, in order. There is at least one, or it raises NoReading."""
    readings = sorted(_read(text), key=lambda reading: reading.index)
    if not readings:
        raise NoReading("The answer has no GPU in any form of DCGM's exporter, nvidia-smi or rocm-smi.")
    if readings[-1].index >= MOST_GPUS or len({reading.index for reading in readings}) < len(readings):
        raise NoReading(f"The answer doesn't number its GPUs once each, from 0 to {MOST_GPUS - 1}.")
    if any(len(reading.mig or ()) > MOST_GPUS for reading in readings):
        raise NoReading("The answer has more MIG slices than a card can have.")
    return readings
