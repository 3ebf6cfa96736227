"""Whether every switch that is named exists."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from federation.provisioning.inventory import Host, InventoryError, Role, Switch
from federation.provisioning.reading import values
from federation.provisioning.reading.draft import Entry
from federation.provisioning.reading.hosts import read_value

UNDECIDED = ("unknown", "tbd", "tbc", "todo")


def switch_of(entry: Entry) -> Switch:
    if "name" not in entry.texts:
        raise InventoryError(f"{entry.where}: this switch has no name.")
    return Switch(
        **{name: read_value(entry, name, text, values.switch) for name, text in entry.texts.items()}
    )


def _unknown(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"the unknown switch {name}. " + (
        f"Did you mean {close[0]}?" if close else "List it, or name another."
    )


def _likeness(name: str) -> str:
    """The same for leaf1, leaf-1 and leaf01, but not for r1-1 and r11."""
    return " ".join(part.lstrip("0") for part in re.findall(r"[a-z]+|\d+", name))


def _implied(hosts: Sequence[Host]) -> list[str]:
    """With no list to go by, the commonest spelling of each name is the switch, and the others are slips."""
    spellings: dict[str, str] = {}
    for name, _ in Counter(host.switch for host in hosts).most_common():
        if name and name not in UNDECIDED:
            spellings.setdefault(_likeness(name), name)
    return list(spellings.values())


def _listing_problems(switches: Sequence[tuple[Entry, Switch]]) -> Iterator[str]:
    uplinks = {switch.name: switch.uplink for _, switch in switches}
    first: dict[str, Entry] = {}
    for entry, switch in switches:
        if (earlier := first.setdefault(switch.name, entry)) is not entry:
            yield f"{entry.where}: the switch {switch.name} is already on {earlier.where.lower()}. Keep one."
        if switch.uplink and switch.uplink not in uplinks:
            yield f"{entry.place_of('uplink')}: {switch.name} is under {_unknown(switch.uplink, uplinks)}"
        above, passed = switch.uplink, set()
        while above and above not in passed:
            passed.add(above)
            above = uplinks.get(above, "")
        if switch.name in passed:
            yield f"{entry.where}: the uplinks of {switch.name} lead back to it. Give the top one none."


def switch_problems(
    hosts: Sequence[tuple[Entry, Host]], switches: Sequence[tuple[Entry, Switch]]
) -> Iterator[str]:
    yield from _listing_problems(switches)
    known = {switch.name for _, switch in switches} or set(_implied([host for _, host in hosts]))
    wired = any(host.switch and host.gpus for _, host in hosts)
    for entry, host in hosts:
        if host.switch and host.switch not in known:
            yield f"{entry.place_of('switch')}: {host.name} is on {_unknown(host.switch, known)}"
        elif wired and host.gpus and Role.COMPUTE in host.roles and not host.switch and not host.cloud:
            advice = "Name it: a merged cell counts only for its first row"
            yield f"{entry.where}: the switch of {host.name} is unknown, but others have one. {advice}."
