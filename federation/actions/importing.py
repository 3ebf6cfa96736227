"""Adding and changing the machines and racks that a spreadsheet lists. An empty cell changes nothing."""

from dataclasses import dataclass, field

from django.db import transaction

from federation.actions.clusters import find_cluster
from federation.actions.lifecycle import set_lifecycle
from federation.actions.machines import listed_machines, save_machine
from federation.actions.racks import clashes, find_rack, save_rack, save_site
from federation.models import Cluster, Machine, Rack, Site
from federation.racksheet import Entry, read_racksheet
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused
from tenants.rosters.reading import Problem

OF_A_RACK = ("units", "budget_watts")
PLACES = ("site", "rack")
MOST_PROBLEMS = 20


@dataclass
class Imported:
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class BadRows(Refused):
    def __init__(self, problems: list[Problem]) -> None:
        self.lines = [str(problem) for problem in sorted(problems)[:MOST_PROBLEMS]]
        if len(problems) > MOST_PROBLEMS:
            self.lines.append(f"There are {len(problems) - MOST_PROBLEMS:,} more.")
        super().__init__("\n".join(["Nothing was imported.", *self.lines]), "file")


class _Import:
    def __init__(self, actor: Actor, cluster: str) -> None:
        self.actor, self.cluster, self.done = actor, cluster, Imported()
        self.machine_rows: dict[int, int] = {}
        self.rack_rows: dict[int | None, int] = {}
        self._said: dict[tuple[int, str], tuple[int, int]] = {}  # a rack's figure, and its row

    def take(self, entry: Entry) -> None:
        rack = self._rack(entry)
        if "name" in entry.texts:
            self._machine(entry, rack)
        elif rack is None or (entry.texts.keys() | entry.numbers.keys()) - {"cluster", *PLACES, *OF_A_RACK}:
            raise Refused("It names no node.")

    def _tell(self, what: str, new: bool, changed: list[str]) -> None:
        if new or changed:
            self.done.changes.append(f"Create {what}" if new else f"Update {what}: {', '.join(changed)}")

    def _rack(self, entry: Entry) -> Rack | None:
        site_name, name = (entry.texts.get(column, "") for column in PLACES)
        figures = {column: entry.numbers[column] for column in OF_A_RACK if column in entry.numbers}
        if not name:
            if figures:
                raise Refused("It describes a rack, but names none.")
            return None
        if site_name:
            site = Site.objects.filter(name__iexact=site_name).first() or Site(name=site_name)
            if site.pk is None:
                self._tell(f"site {site}", True, save_site(self.actor, site))
            rack = site.racks.filter(name__iexact=name).first() or Rack(site=site, name=name)
        elif Rack.objects.filter(name__iexact=name).exists():
            rack = find_rack("", name)
        else:
            raise Refused(f"The rack {name[:60]!r} is new, so it needs a Site.")
        if (new := rack.pk is None) or figures:
            changed = save_rack(self.actor, rack, alone=False, **figures)
            self._tell(f"rack {rack} at {rack.site}", new, changed)
            self.rack_rows.setdefault(rack.pk, entry.row)
        for column, value in figures.items():
            said, row = self._said.setdefault((rack.pk, column), (value, entry.row))
            if said != value:
                raise Refused(f"It gives rack {rack} {value} for {column}, but row {row} gives {said}.")
        return rack

    def _found(self, name: str, cluster: str) -> Machine:
        """Slurm minds the case of a name, but a spreadsheet's author may not."""
        alike = listed_machines().filter(name__iexact=name)
        if cluster:
            owner = Cluster.objects.filter(name__iexact=cluster).first() or find_cluster(cluster)
            alike = alike.filter(cluster=owner)
        known = [one for one in alike if one.name == name] or list(alike)
        if len(known) == 1:
            return known[0]
        if not cluster:
            why = "is on several clusters" if known else "is new"
            raise Refused(f"The node {name[:80]!r} {why}, so it needs a Cluster.")
        return Machine(cluster=owner, name=name)

    def _machine(self, entry: Entry, rack: Rack | None) -> None:
        texts = {column: text for column, text in entry.texts.items() if column not in PLACES}
        machine = self._found(texts.pop("name"), texts.pop("cluster", self.cluster))
        if machine.pk in self.machine_rows:
            raise Refused(f"{machine} is already on row {self.machine_rows[machine.pk]}.")
        new, stage = machine.pk is None, texts.pop("lifecycle", "").lower().replace(" ", "_")
        given: dict[str, object] = {c: n for c, n in entry.numbers.items() if c not in OF_A_RACK}
        if rack:
            given["rack"] = rack
        changed = save_machine(self.actor, machine, alone=False, **texts, **given)
        self._tell(f"machine {machine}", new, changed)
        # An old list must not return a machine from repair.
        if stage and new:
            set_lifecycle(self.actor, machine, stage, "As it was imported")
        elif stage and stage != machine.lifecycle:
            kept = machine.get_lifecycle_display()
            self.done.notes.append(
                f"{machine} keeps its lifecycle, {kept}. A file sets only a new machine's."
            )
        self.machine_rows[machine.pk] = entry.row


@transaction.atomic
def import_machines(actor: Actor, data: bytes, *, cluster: str = "", dry_run: bool = False) -> Imported:
    """All of the file or none of it. `cluster` is for the rows that name none."""
    actor.require_staff()
    sheet, work = read_racksheet(data), _Import(actor, cluster)
    problems = list(sheet.problems)
    for entry in sheet.entries:
        try:
            work.take(entry)
        except Refused as error:
            problems.append(Problem(entry.row, str(error)))
    for clash in clashes():
        rows = [work.machine_rows[pk] for pk in clash.machines if pk in work.machine_rows]
        if row := max(rows, default=work.rack_rows.get(clash.rack)):
            problems.append(Problem(row, clash.message))
    if problems:
        raise BadRows(problems)
    if sheet.ignored:
        work.done.notes.append(f"These columns were not read: {', '.join(sheet.ignored)}.")
    if dry_run:
        transaction.set_rollback(True)
    elif work.done.changes:
        audit.record(actor, "machine.import", "a spreadsheet", None, changes=len(work.done.changes))
    return work.done
