"""Sites, racks and machines in a site file. A lifecycle is not here: applying again would undo a repair."""

from federation.actions.clusters import find_cluster
from federation.actions.machines import save_machine
from federation.actions.racks import clashes, find_rack, save_rack, save_site
from federation.models import Machine, Rack, Site
from portal.sitefile.applied import Applied
from portal.sitefile.document import Fields, Readers, Value, listed, read_given, text_of
from tenants.access import Actor

SITE: Readers = {"budget_watts": Value.cap}
RACK: Readers = {**SITE, "units": Value.count}
MACHINE: Readers = {
    **dict.fromkeys(("position", "idle_watts", "most_watts"), Value.cap),
    **dict.fromkeys(("bmc_url", "bmc_secret", "bmc_fingerprint", "metrics_url"), Value.text),
    "height": Value.count,
}


def _tell(applied: Applied, what: str, new: bool, changed: list[str]) -> None:
    if new:
        applied.changes.append(f"Create {what}")
    else:
        applied.updated(what, changed)


def _apply_site(actor: Actor, item: Value, applied: Applied) -> dict[int | None, Value]:
    """Returns its racks' entries."""
    fields, entries = item.fields(("name",), (*SITE, "racks")), dict[int | None, Value]()
    name = fields["name"].text()
    site = Site.objects.filter(name__iexact=name).first() or Site(name=name)
    _tell(applied, f"site {site}", site.pk is None, save_site(actor, site, **read_given(fields, SITE)))
    for entry in listed(fields, "racks", "name"):
        given = entry.fields(("name",), RACK)
        name = given["name"].text()
        rack = site.racks.filter(name__iexact=name).first() or Rack(site=site, name=name)
        with entry.blamed():
            new, changed = rack.pk is None, save_rack(actor, rack, alone=False, **read_given(given, RACK))
        _tell(applied, f"rack {rack} at {site}", new, changed)
        entries[rack.pk] = entry
    return entries


def _apply_machine(actor: Actor, item: Value, applied: Applied) -> Machine:
    fields = item.fields(("cluster", "name"), (*MACHINE, "site", "rack"))
    cluster, name = find_cluster(fields["cluster"].text()), fields["name"].text()
    machine = cluster.machines.filter(name=name).first() or Machine(cluster=cluster, name=name)
    settings = read_given(fields, MACHINE)
    if (rack := text_of(fields, "rack")) is not None:
        settings["rack"] = find_rack(text_of(fields, "site") or "", rack) if rack else None
    elif "site" in fields:
        raise fields["site"].mistake("site only tells racks of one name apart. Give the rack too.")
    _tell(
        applied, f"machine {name}", machine.pk is None, save_machine(actor, machine, alone=False, **settings)
    )
    return machine


def apply_hardware(actor: Actor, fields: Fields, applied: Applied) -> None:
    racks: dict[int | None, Value] = {}
    machines: dict[int, Value] = {}
    for item in listed(fields, "sites", "name"):
        with item.blamed():
            racks |= _apply_site(actor, item, applied)
    lines: dict[str, int] = {}
    for item in fields["machines"].items() if "machines" in fields else ():
        with item.blamed():
            machine = _apply_machine(actor, item, applied)
        item.only_once(f"{machine} on {machine.cluster}", lines)
        machines[machine.pk] = item
    for clash in clashes() if racks or machines else ():
        if entries := list(filter(None, [*map(machines.get, clash.machines), racks.get(clash.rack)])):
            raise max(entries, key=lambda entry: entry.line).mistake(clash.message)
