"""The live rack view, and the page that imports a spreadsheet."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.template.response import TemplateResponse
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_safe
from unfold import widgets

from federation.actions.importing import BadRows, import_machines
from federation.actions.sampling import is_fresh
from federation.hardware.records import Health, Power
from federation.models import Cluster, Machine, Node, NodeHold, Rack, Site
from federation.slurm.records import NodeState
from scheduling.actions.incidents import real_incidents
from scheduling.models.power import Emergency
from tenants.admin.base import show_refusal, staff_actor
from tenants.admin.cells import list_url
from tenants.errors import Refused
from tenants.rosters.sheets import MOST_BYTES

MARKS = {Health.OK: "✓", Health.WARNING: "!", Health.CRITICAL: "✕", Health.UNKNOWN: "?"}
WARM_CELSIUS = 35
TALLEST = 4  # units that are drawn


def _in_words(watts: float) -> str:
    return f"{watts / 1000:,.1f} kW" if watts >= 1000 else f"{watts:.0f} W"


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


@dataclass(frozen=True, slots=True)
class Slot:
    id: str  # as text, which templates don't stop to localise
    name: str
    position: int | None
    height: int
    health: Health
    off: bool
    watts: float | None
    celsius: float | None
    emulated: bool
    tags: list[str]
    faults: str

    @property
    def classes(self) -> str:
        return f"{self.health} u{min(self.height, TALLEST)}{' off' * self.off}"

    @property
    def mark(self) -> str:
        return MARKS[self.health]

    @property
    def unit(self) -> str:
        return str(self.position or "")

    @property
    def draw(self) -> str:
        return "" if self.watts is None else _in_words(self.watts)

    @property
    def inlet(self) -> str:
        return "" if self.celsius is None else f"{self.celsius:.0f} °C"

    @property
    def warm(self) -> bool:
        return self.celsius is not None and self.celsius >= WARM_CELSIUS


@dataclass
class Group:
    """A rack, a site or the whole fleet."""

    id: str
    name: str
    slots: list[Slot]
    budget_watts: int | None = None
    units: int = 0
    racks: list["Group"] = field(default_factory=list)
    emergency: bool = False

    @cached_property
    def watts(self) -> float:
        return sum(slot.watts or 0 for slot in self.slots)

    @cached_property
    def unread(self) -> int:
        return sum(slot.watts is None for slot in self.slots)

    @property
    def partial(self) -> bool:
        return 0 < self.unread < len(self.slots)

    @property
    def total(self) -> str:
        return "Unknown" if self.unread and not self.partial else _in_words(self.watts)

    @property
    def budget(self) -> str:
        return _in_words(self.budget_watts) if self.budget_watts else ""

    @property
    def percent(self) -> int:
        return min(100, round(100 * self.watts / self.budget_watts)) if self.budget_watts else 0

    @property
    def over(self) -> bool:
        return self.budget_watts is not None and self.watts > self.budget_watts

    @property
    def hottest(self) -> Slot | None:
        return max(
            (s for s in self.slots if s.celsius is not None), key=lambda s: s.celsius or 0, default=None
        )

    @property
    def emulated(self) -> bool:
        return any(slot.emulated for slot in self.slots)

    def from_the_top(self) -> Iterator[tuple[int, Slot | None]]:
        """Each machine, after the count of the free units above it. Those with no position come last."""
        top = self.units
        for slot in sorted((s for s in self.slots if s.position), key=lambda slot: -(slot.position or 0)):
            lowest = slot.position or 0
            yield max(0, top - (lowest + slot.height - 1)), slot
            top = lowest - 1
        loose = sorted((s for s in self.slots if not s.position), key=lambda slot: _natural(slot.name))
        if top and (top < self.units or not loose):
            yield top, None
        yield from ((0, slot) for slot in loose)


def _slots(clusters: dict[int, str]) -> Iterator[tuple[int | None, int, Slot]]:
    """Each with its rack and its cluster."""
    not_up = Node.objects.exclude(state=NodeState.UP).values_list("cluster", "name", "state")
    states = {(cluster, name): state for cluster, name, state in not_up}
    asleep = set(NodeHold.objects.filter(holder=NodeHold.SLEEP).values_list("machine", flat=True))
    troubled = set(real_incidents().filter(ended_at=None).values_list("machine", flat=True))
    rows = Machine.objects.filter(cluster__in=clusters).exclude(
        rack=None, lifecycle=Machine.Lifecycle.RETIRED
    )
    columns = ("id", "cluster", "name", "rack", "position", "height", "lifecycle", "emulated", "bmc_seen_at")
    for row in rows.values_list(
        *columns, "health", "power", "watts", "celsius", "cap_watts", "faults", named=True
    ):
        heard = is_fresh(row.bmc_seen_at, settings.BMC_SECONDS, timezone.now())
        off = heard and row.power == Power.OFF
        tags = [
            "asleep" if row.id in asleep else states.get((row.cluster, row.name), ""),
            "off" * off,
            row.lifecycle * (row.lifecycle != Machine.Lifecycle.IN_SERVICE),
            "incident" * (row.id in troubled),
            "capped" * bool(heard and row.cap_watts),
        ]
        slot = Slot(
            id=str(row.id),
            name=row.name,
            position=row.position if row.rack else None,
            height=row.height if row.rack else 1,
            health=Health(row.health) if heard else Health.UNKNOWN,
            off=off,
            watts=row.watts if heard else None,
            celsius=row.celsius if heard else None,
            emulated=row.emulated,
            tags=list(filter(None, tags)),
            faults=" ".join(row.faults[:3]) if heard else "",
        )
        yield row.rack, row.cluster, slot


def draw_racks() -> str:
    """For staff only."""
    clusters = dict(Cluster.objects.values_list("pk", "name"))
    racked: dict[int, list[Slot]] = defaultdict(list)
    loose: dict[int, list[Slot]] = defaultdict(list)
    everything = []
    for rack_id, cluster, slot in _slots(clusters):
        (racked[rack_id] if rack_id else loose[cluster]).append(slot)
        everything.append(slot)
    racks = defaultdict(list)
    for rack in sorted(Rack.objects.all(), key=lambda rack: _natural(rack.name)):
        racks[rack.site_id].append(
            Group(str(rack.pk), rack.name, racked[rack.pk], rack.budget_watts, rack.units)
        )
    stricken = set(Emergency.objects.filter(cleared_at=None).values_list("site", flat=True))
    sites = [
        Group(
            str(site.pk),
            site.name,
            [slot for rack in racks[site.pk] for slot in rack.slots],
            site.budget_watts,
            racks=racks[site.pk],
            emergency=site.pk in stricken,
        )
        for site in Site.objects.all()
    ]
    context = {
        "sites": sites,
        "loose": [Group(str(pk), clusters[pk], slots) for pk, slots in loose.items()],
        "fleet": Group("", "", everything),
        "count": Counter(slot.health.value for slot in everything),
        "urls": {model._meta.model_name: list_url(model) for model in (Site, Rack, Machine)},
    }
    return render_to_string("admin/racks/board.html", context)


@admin.site.admin_view
@require_safe
def racks_page(request: HttpRequest) -> HttpResponse:
    context = {"title": "Rack view", "board": draw_racks(), "marks": MARKS.items()}
    return TemplateResponse(request, "admin/racks/index.html", admin.site.each_context(request) | context)


class ImportForm(forms.Form):
    file = forms.FileField(widget=widgets.UnfoldAdminFileFieldWidget, help_text="CSV or .xlsx.")
    cluster = forms.ModelChoiceField(
        Cluster.objects.all(),
        required=False,
        widget=widgets.UnfoldAdminSelectWidget,
        help_text="For the rows that name none.",
    )
    dry_run = forms.BooleanField(
        required=False, initial=True, label="Only show what would change", widget=widgets.UnfoldBooleanWidget
    )


@admin.site.admin_view
@require_http_methods(["GET", "POST"])
def import_page(request: HttpRequest) -> HttpResponse:
    form = ImportForm(request.POST, request.FILES) if request.method == "POST" else ImportForm()
    effect = (
        "Give each machine a row, under headings such as Node, Cluster, Site, Rack, Position, Height, BMC "
        "and BMC secret. An empty cell changes nothing. If any row is bad, nothing is imported."
    )
    lines: list[str] = []
    if form.is_valid():
        given = form.cleaned_data
        data, cluster = given["file"].read(MOST_BYTES + 1), str(given["cluster"] or "")
        try:
            done = import_machines(staff_actor(request), data, cluster=cluster, dry_run=given["dry_run"])
        except BadRows as refusal:
            form.add_error(None, "Nothing was imported.")
            effect, lines = "Mend these rows, and choose the file again.", refusal.lines
        except Refused as refusal:
            show_refusal(form, refusal)
        else:
            if not given["dry_run"]:
                messages.success(request, " ".join([f"Changes made: {len(done.changes):,}.", *done.notes]))
                return redirect("racks")
            effect = (
                f"Changes that it would make: {len(done.changes):,}. To make them, choose the file again."
            )
            lines, form = (
                [*done.notes, *done.changes],
                ImportForm(initial=given | {"dry_run": False, "file": None}),
            )
    context = {"title": "Import machines", "label": "Import", "back": list_url(Machine)}
    shown = {"form": form, "effect": effect, "lines": lines}
    return TemplateResponse(
        request, "admin/moorage/confirm.html", admin.site.each_context(request) | context | shown
    )
