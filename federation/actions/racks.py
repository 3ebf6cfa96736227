"""Sites, racks, and where machines stand. Each `save_` adds or changes a row, and None empties a field."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from django.db import models, transaction
from django.db.models import Q

from federation.hardware.access import Address
from federation.hardware.bmc import BmcError
from federation.models import Cluster, Machine, Rack, Site
from federation.signals import machines_changed
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, NotFound, Refused, validate_fields
from tenants.locks import lock_until_commit

MOST_UNITS = 100
UNITS = ("units", "position", "height")


@dataclass(frozen=True, slots=True)
class Clash:
    machines: tuple[int, ...]
    rack: int | None
    message: str
    field: str


def _in_racks(machines: list[Machine]) -> Iterator[Clash]:
    taken: dict[int, dict[int, Machine]] = defaultdict(dict)
    for one in machines:
        if one.rack is None or one.position is None:
            continue
        units, rack = range(one.position, one.position + one.height), taken[one.rack.pk]
        if units[-1] > one.rack.units:
            message = f"{one} would reach unit {units[-1]} of rack {one.rack}, which has {one.rack.units}."
            yield Clash((one.pk,), one.rack.pk, message, "position")
        for other, unit in {rack[unit]: unit for unit in reversed(units) if unit in rack}.items():
            message = f"{one} and {other} would overlap at unit {unit} of rack {one.rack}."
            yield Clash((one.pk, other.pk), None, message, "position")
        rack.update(dict.fromkeys(units, one))


def _at_bmcs(machines: list[Machine]) -> Iterator[Clash]:
    """A command for one machine would switch the other."""
    first: dict[Address, Machine] = {}
    for one in machines:
        try:
            other = first.setdefault(Address.parse(one.bmc_url), one)
        except BmcError:
            continue
        if other != one:
            message = f"{one} and {other} would have the same BMC address."
            yield Clash((one.pk, other.pk), None, message, "bmc_url")


def clashes() -> list[Clash]:
    """Whoever changes many rows asks once, at the end, so that two machines can swap places."""
    rows = Machine.objects.filter(cluster__in=Cluster.objects.all()).select_related("rack")
    machines = list(rows.only("name", "position", "height", "bmc_url", "rack__name", "rack__units"))
    return [*_in_racks(machines), *_at_bmcs(machines)]


def begin_change(actor: Actor, row: models.Model) -> None:
    actor.require_staff()
    lock_until_commit("racks")
    if row.pk is not None:
        try:
            row.refresh_from_db()
        except models.ObjectDoesNotExist:
            raise NotFound(f"{row} has been removed.") from None


def assign(row: models.Model, values: Mapping[str, object]) -> dict[str, list[str]]:
    """As `audit.assign`, but None is a value."""
    for name, value in values.items():
        most = MOST_UNITS if name in UNITS else 2 * 10**9
        if isinstance(value, int) and not 0 < value <= most:
            raise Refused(f"The {name.replace('_', ' ')} must be from 1 to {most:,}.", name)
    changed = {n: [str(getattr(row, n)), str(v)] for n, v in values.items() if getattr(row, n) != v}
    for name, value in values.items():
        setattr(row, name, value)
    validate_fields(row, [name for name, value in values.items() if not isinstance(value, models.Model)])
    return changed


def store(actor: Actor, row: models.Model, changed: dict[str, list[str]]) -> list[str]:
    new = row.pk is None
    if new or changed:
        row.save(update_fields=None if new else list(changed))
        audit.record(actor, f"{row._meta.model_name}.{'add' if new else 'update'}", row, None, **changed)
    return list(changed)


def _announce(where: Q) -> None:
    for cluster in Cluster.objects.filter(pk__in=Machine.objects.filter(where).values("cluster")):
        machines_changed.send(Machine, cluster=cluster)


def _check_name(row: Site | Rack, others: "models.QuerySet[Site] | models.QuerySet[Rack]") -> None:
    validate_fields(row, ["name"])
    if others.filter(name__iexact=row.name).exclude(pk=row.pk).exists():
        raise Conflict(f"There is already a {row._meta.model_name} {row.name!r}.", "name")


def find_site(name: str) -> Site:
    if site := Site.objects.filter(name__iexact=name).first():
        return site
    raise Refused(f"There is no site {name[:60]!r}. Add it first.", "site")


def find_rack(site: str, name: str) -> Rack:
    """The site may be left empty while no other has a rack of that name."""
    racks = Rack.objects.filter(site=find_site(site)) if site else Rack.objects.all()
    found = list(racks.filter(name__iexact=name)[:2])
    if not found:
        raise Refused(f"There is no rack {name[:60]!r}{f' at {site}' * bool(site)}. Add it first.", "rack")
    if len(found) > 1:
        raise Refused(f"Several sites have a rack {name!r}. Name its site.", "rack")
    return found[0]


@transaction.atomic
def save_site(actor: Actor, site: Site, /, **settings: object) -> list[str]:
    """Returns the fields that changed."""
    begin_change(actor, site)
    changed = assign(site, settings)
    _check_name(site, Site.objects.all())
    if store(actor, site, changed):
        _announce(Q(rack__site=site))
    return list(changed)


@transaction.atomic
def save_rack(actor: Actor, rack: Rack, /, *, alone: bool = True, **settings: object) -> list[str]:
    """Unless it is saved `alone`, the caller looks for `clashes`."""
    begin_change(actor, rack)
    changed = assign(rack, settings)
    _check_name(rack, Rack.objects.filter(site=rack.site))
    if store(actor, rack, changed):
        _announce(Q(rack=rack))
    for clash in clashes() if alone and "units" in changed else ():
        if clash.rack == rack.pk:
            raise Conflict(clash.message, "units")
    return list(changed)


@transaction.atomic
def remove_site(actor: Actor, site: Site) -> None:
    begin_change(actor, site)
    if site.racks.exists():
        raise Conflict(f"{site} still has racks. Remove them first.")
    audit.record(actor, "site.remove", site, None)
    site.delete()


@transaction.atomic
def remove_rack(actor: Actor, rack: Rack) -> None:
    begin_change(actor, rack)
    if rack.machines.filter(cluster__in=Cluster.objects.all()).exists():
        raise Conflict(f"{rack} still holds machines. Take them out first.")
    audit.record(actor, "rack.remove", rack, None, site=rack.site.name)
    rack.delete()
