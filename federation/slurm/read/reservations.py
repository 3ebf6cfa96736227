"""Reservations, from `scontrol --oneliner show reservation` or its JSON."""

import re
from datetime import UTC

from federation.slurm.errors import Unreadable
from federation.slurm.read import values
from federation.slurm.read.answers import Entry, entries, is_json, reading
from federation.slurm.records import Reservation


def read_reservations(text: str) -> list[Reservation]:
    with reading("its reservations"):
        if is_json(text):
            return [_read_entry(entry) for entry in entries(text, "reservations")]
        if text.strip() == "No reservations in the system":
            return []
        if not text.lstrip().startswith("ReservationName="):
            raise Unreadable(f"Expected reservations from Slurm, but got {text[:200]!r}")
        return [_read_line(line) for line in text.splitlines() if line.startswith("ReservationName=")]


def _read_line(line: str) -> Reservation:
    fields: dict[str, str] = {}
    for name, value in re.findall(r"(?:^| )(\w+)=(\S*)", line):
        fields.setdefault(
            name, "" if value == "(null)" else value
        )  # a comment comes last, and holds anything
    ends = values.printed_moment(fields["EndTime"], UTC)
    if ends is None:
        raise ValueError(f"{fields['ReservationName']} has no end")
    return Reservation(
        name=fields["ReservationName"],
        starts=None if fields["State"] == "ACTIVE" else values.printed_moment(fields["StartTime"], UTC),
        ends=ends,
        nodes=frozenset(values.node_names(fields["Nodes"])),
        accounts=frozenset(values.words(fields["Accounts"])),
        users=frozenset(values.words(fields["Users"])),
        maintenance="MAINT" in values.words(fields["Flags"]),
    )


def _read_entry(entry: Entry) -> Reservation:
    ends = values.moment(entry["end_time"])
    if ends is None:
        raise ValueError(f"{entry['name']} has no end")
    return Reservation(
        name=entry["name"],
        starts=values.moment(entry["start_time"]),
        ends=ends,
        nodes=frozenset(values.node_names(entry["node_list"])),
        accounts=frozenset(values.words(entry["accounts"])),
        users=frozenset(values.words(entry["users"])),
        maintenance="MAINT" in values.words(entry["flags"]),
    )
