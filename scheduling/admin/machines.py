from collections.abc import Iterable, Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from unfold import widgets

from federation.actions.machines import as_known_now, listed_machines, remove_machine, save_machine
from federation.charts import machine_history
from federation.hardware.bmc import BOOT_DEVICES
from federation.models import BmcOperation, Machine, MachineEvent, Rack
from scheduling.actions.by_hand import (
    ENDS_WORK,
    change_lifecycle,
    command_bmc,
    node_of,
    work_on,
    workloads_by_card,
)
from scheduling.actions.incidents import real_incidents
from scheduling.models import Workload
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm, LongListAdmin
from tenants.admin.cells import NOTHING, badge, bullets, link, list_url, page_url, table, time_column, when
from tenants.admin.operations import Operation, ReasonForm

Action = BmcOperation.Action
UNKNOWN = "Unknown"
MOST_SHOWN = 20
SETTINGS = [
    *("cluster", "name", "rack", "position", "height", "idle_watts", "most_watts"),
    *("bmc_url", "bmc_secret", "bmc_fingerprint", "metrics_url"),
]
TABS = {
    "GPUs": ["its_gpus", "charts"],
    "Sensors": ["its_sensors"],
    "Inventory": ["its_inventory", "firmware"],
    "History": ["its_incidents", "commands", "history", "log"],
}
NOW = ["summary", "in_slurm", "trouble", "work", "source"]
INVENTORY = {
    "manufacturer": "Manufacturer",
    "model": "Model",
    "serial": "Serial number",
    "cpu_model": "CPU",
    "cpus": "CPUs",
    "memory_gib": "Memory (GiB)",
}


def _figure(value: float | None, unit: str = "") -> str:
    return UNKNOWN if value is None else f"{round(value, 1):,.10g}\xa0{unit}".strip()


def _choice(choices: Iterable[tuple[str, str]], **options: Any) -> forms.ChoiceField:
    return forms.ChoiceField(
        choices=[("", "Choose"), *choices], widget=widgets.UnfoldAdminSelectWidget, **options
    )


class MachineForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        field: Any = self.fields["rack"]
        field.label_from_instance = lambda rack: f"{rack.site}: {rack}"
        field.queryset = Rack.objects.select_related("site")


class LifecycleForm(ReasonForm):
    lifecycle = _choice(Machine.Lifecycle.choices)
    field_order = ["lifecycle"]


class PowerForm(ReasonForm):
    action = _choice(((action.value, action.label) for action in (Action.ON, *ENDS_WORK)), label="Command")
    force = forms.BooleanField(
        required=False, label="Force it, even if that kills work", widget=widgets.UnfoldBooleanWidget
    )
    field_order = ["action"]


class CapForm(ReasonForm):
    watts = forms.IntegerField(
        required=False, widget=widgets.UnfoldAdminIntegerFieldWidget, help_text="Empty lifts the cap."
    )
    field_order = ["watts"]


class BootForm(ReasonForm):
    device = _choice((device, device) for device in BOOT_DEVICES)
    field_order = ["device"]


class MediaForm(ReasonForm):
    image = forms.CharField(
        required=False, widget=widgets.UnfoldAdminTextInputWidget, help_text="Its URL. Empty ejects it."
    )
    field_order = ["image"]


def _has_redfish(machine: Machine) -> bool:
    return machine.bmc_url.lower().startswith("http")


def _sent(operation: BmcOperation) -> str:
    return f"Request {operation.request_id} is approved. The machine's history will say what came of it."


def _events(events: QuerySet[MachineEvent]) -> str:
    rows = ((when(e.at), badge(e.severity), e.text, e.actor or NOTHING) for e in events[:MOST_SHOWN])
    return table(["When", "Severity", "What", "By"], rows)


@admin.register(Machine)
class MachineAdmin(ActionAdmin):
    form = MachineForm
    list_display = ["name", "cluster", "stage", "condition", "switch", "draw", "inlet", "place"]
    list_filter = ["cluster", "lifecycle", "rack__site"]
    link_filters = ["rack"]
    search_fields = ["name", "bmc_url", "rack__name", "inventory__serial"]
    search_help_text = "A name, a BMC's address, a rack or a serial number"
    add_fieldsets = [(None, {"fields": SETTINGS})]
    fieldsets = [
        (None, {"fields": NOW}),
        *((title, {"classes": ["tab"], "fields": fields}) for title, fields in TABS.items()),
        ("Settings", {"classes": ["tab"], "fields": SETTINGS}),
    ]
    fixed_fields = ["cluster", "name"]
    readonly_fields = [*NOW, *(name for fields in TABS.values() for name in fields)]
    actions_detail = ["set_stage", "set_power", "set_cap", "set_boot", "set_media", "remove"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Machine]:
        return listed_machines()

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Model | None:
        machine = super().get_object(request, object_id, from_field)
        return machine and as_known_now(machine)

    @admin.display(description="lifecycle", ordering="lifecycle")
    def stage(self, machine: Machine) -> str:
        return badge(machine.get_lifecycle_display().lower())

    @admin.display(description="health", ordering="health")
    def condition(self, machine: Machine) -> str:
        emulated = badge("emulated") if machine.emulated else ""
        return format_html("{} {}", badge(as_known_now(machine).health), emulated)

    @admin.display(description="power", ordering="power")
    def switch(self, machine: Machine) -> str:
        return as_known_now(machine).power.capitalize()

    @admin.display(ordering="watts")
    def draw(self, machine: Machine) -> str:
        cap = as_known_now(machine).cap_watts
        return _figure(machine.watts, "W") + (f", capped at {_figure(cap, 'W')}" if cap else "")

    @admin.display(ordering="celsius")
    def inlet(self, machine: Machine) -> str:
        return _figure(as_known_now(machine).celsius, "°C")

    @admin.display(ordering="rack")
    def place(self, machine: Machine) -> str:
        if machine.rack is None:
            return NOTHING
        return f"{machine.rack.site}: {machine.rack}" + (f", U{machine.position}" if machine.position else "")

    @admin.display(description="now")
    def summary(self, machine: Machine) -> str:
        cells = (self.stage, self.condition, self.switch, self.draw, self.inlet, self.place)
        return table(
            ["Lifecycle", "Health", "Power", "Draw", "Inlet", "Place"], [[c(machine) for c in cells]]
        )

    @admin.display(description="in Slurm")
    def in_slurm(self, machine: Machine) -> str:
        node = node_of(machine)
        state = link(page_url(node), f"{node.state.capitalize()}. {node.reason}") if node else "No such node."
        holds = [f"Held drained for {hold.holder}: {hold.reason}" for hold in machine.holds.all()]
        return format_html("{} {}", state, bullets(holds) if holds else "")

    @admin.display(description="faults")
    def trouble(self, machine: Machine) -> str:
        return bullets(machine.faults)

    def work(self, machine: Machine) -> str:
        return bullets(work_on(machine))

    @admin.display(description="readings")
    def source(self, machine: Machine) -> str:
        def told(what: str, url: str, seen: Any, error: str, emulated: bool) -> str:
            if not url:
                return f"{what}: no address."
            heard = format_html("last read {}", when(seen)) if seen else "never read"
            return format_html("{}{}: {}. {}", what, " (emulated)" * emulated, heard, error)

        emulated = any(gpu.emulated for gpu in machine.gpu_readings)
        return bullets(
            [
                told("BMC", machine.bmc_url, machine.bmc_seen_at, machine.bmc_error, machine.emulated),
                told("GPUs", machine.metrics_url, machine.gpus_seen_at, machine.gpus_error, emulated),
            ]
        )

    @admin.display(description="GPUs")
    def its_gpus(self, machine: Machine) -> str:
        workloads = workloads_by_card(machine)
        rows = [
            [
                f"{gpu.index} {' '.join(gpu.mig or ())}",
                _figure(gpu.utilisation, "%"),
                _figure(gpu.memory_used_mb and gpu.memory_used_mb / 1024, "GiB"),
                _figure(gpu.watts, "W"),
                _figure(gpu.celsius, "°C"),
                _figure(gpu.ecc_uncorrected),
                "None" if gpu.xid == 0 else _figure(gpu.xid),
                format_html_join(
                    " ", "{}", ([link(page_url(Workload(pk=w)), w)] for w in workloads[gpu.index])
                )
                or NOTHING,
            ]
            for gpu in machine.gpu_readings
        ]
        headers = ["GPU", "Busy", "Memory", "Power", "Heat", "ECC errors", "Xid", "Workload"]
        models = dict.fromkeys(gpu.model + " (emulated)" * gpu.emulated for gpu in machine.gpu_readings)
        caption = format_html('<p class="mb-2">{}</p>', ", ".join(models))
        return format_html("{}{}", caption, table(headers, rows)) if rows else UNKNOWN

    @admin.display(description="the last days")
    def charts(self, machine: Machine) -> str:
        return machine_history(machine) or NOTHING

    @admin.display(description="sensors")
    def its_sensors(self, machine: Machine) -> str:
        rows = [
            (s["name"], s["kind"], _figure(s["value"], s["unit"]), badge(s["health"]))
            for s in machine.sensors
        ]
        return table(["Sensor", "Kind", "Reading", "Health"], rows) if rows else UNKNOWN

    @admin.display(description="inventory")
    def its_inventory(self, machine: Machine) -> str:
        rows = [(label, machine.inventory.get(name) or UNKNOWN) for name, label in INVENTORY.items()]
        rows += [(gpu["name"], gpu["model"] or UNKNOWN) for gpu in machine.inventory.get("gpus", ())]
        return table(["Part", "As its BMC has it"], rows)

    def firmware(self, machine: Machine) -> str:
        versions = machine.inventory.get("firmware")
        return table(["Part", "Version"], sorted(versions.items())) if versions else UNKNOWN

    @admin.display(description="incidents")
    def its_incidents(self, machine: Machine) -> str:
        incidents = real_incidents().filter(machine=machine).order_by("-id")[:MOST_SHOWN]
        rows = ((when(i.created_at), badge(i.stage), link(page_url(i), i.rule), i.finding) for i in incidents)
        return table(["Began", "Stage", "Rule", "Finding"], rows)

    def commands(self, machine: Machine) -> str:
        requests = [
            operation.request for operation in machine.operations.select_related("request")[:MOST_SHOWN]
        ]
        rows = (
            (when(r.created_at), badge(r.state), link(page_url(r), " ".join(r.changes)), r.reason, r.result)
            for r in requests
        )
        return table(["Asked", "State", "Command", "Reason", "Result"], rows)

    def history(self, machine: Machine) -> str:
        everything = link(list_url(MachineEvent, machine__id__exact=machine.pk), "All of its events")
        return format_html("{} {}", _events(machine.events.exclude(kind=MachineEvent.Kind.LOG)), everything)

    @admin.display(description="BMC log")
    def log(self, machine: Machine) -> str:
        return _events(machine.events.filter(kind=MachineEvent.Kind.LOG))

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Machine:
        save_machine(actor, machine := Machine(cluster=form.cleaned_data["cluster"]), **form.cleaned_data)
        return machine

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        edits = form.edits
        if edits.get("rack"):
            edits["position"] = form.cleaned_data["position"]
        save_machine(actor, form.instance, **edits)

    @Operation(
        label="Lifecycle",
        icon="timeline",
        question="Change the lifecycle of {}?",
        effect="Its node is drained in every stage but Discovered and In service. Running work isn't killed.",
        form=LifecycleForm,
    )
    def set_stage(self, actor: Actor, machine: Machine, lifecycle: str, reason: str) -> str:
        change_lifecycle(actor, machine, lifecycle, reason)
        return f"{machine} is now: {machine.get_lifecycle_display()}."

    @Operation(
        label="Power",
        icon="power_settings_new",
        question="Switch the power of {}?",
        effect="Confirming approves it. This doesn't drain its node: for that, put it in maintenance first.",
        form=PowerForm,
        danger=True,
        offered=lambda machine: bool(machine.bmc_url),
        lines=lambda machine: [f"Warning: any command but Power on kills {w}." for w in work_on(machine)],
    )
    def set_power(self, actor: Actor, machine: Machine, action: str, force: bool, reason: str) -> str:
        return _sent(command_bmc(actor, machine, action, reason=reason, force=force))

    @Operation(
        label="Cap",
        icon="speed",
        question="Cap the power of {}?",
        effect="Its work slows down to keep under the cap.",
        form=CapForm,
        offered=_has_redfish,
    )
    def set_cap(self, actor: Actor, machine: Machine, watts: int | None, reason: str) -> str:
        return _sent(
            command_bmc(actor, machine, Action.CAP, "" if watts is None else str(watts), reason=reason)
        )

    @Operation(
        label="Boot",
        icon="restart_alt",
        question="Set the next boot device of {}?",
        effect="It holds for one boot, and doesn't cause one.",
        form=BootForm,
        offered=_has_redfish,
    )
    def set_boot(self, actor: Actor, machine: Machine, device: str, reason: str) -> str:
        return _sent(command_bmc(actor, machine, Action.BOOT, device, reason=reason))

    @Operation(
        label="Media",
        icon="album",
        question="Change the virtual media of {}?",
        effect="Its BMC fetches the image itself.",
        form=MediaForm,
        offered=_has_redfish,
    )
    def set_media(self, actor: Actor, machine: Machine, image: str, reason: str) -> str:
        return _sent(
            command_bmc(actor, machine, Action.INSERT if image else Action.EJECT, image, reason=reason)
        )

    @Operation(
        label="Remove",
        icon="delete",
        question="Remove {}?",
        effect="This is for a machine that was entered by mistake. Retire any other.",
        danger=True,
        offered=lambda machine: machine.lifecycle == Machine.Lifecycle.DISCOVERED,
    )
    def remove(self, actor: Actor, machine: Machine) -> str:
        remove_machine(actor, Machine(pk=machine.pk))
        return f"{machine} is removed."


@admin.register(MachineEvent)
class MachineEventAdmin(LongListAdmin):
    list_display = ["time", "node", "kind", "level", "text", "actor"]
    list_select_related = ["machine"]
    list_filter = ["kind"]
    link_filters = ["machine"]
    search_fields = ["machine__name"]
    search_help_text = "A node's name"
    fields = list_display

    time = time_column("at", "when")

    def node(self, event: MachineEvent) -> str:
        return link(page_url(event.machine), event.machine.name)

    @admin.display(description="severity")
    def level(self, event: MachineEvent) -> str:
        return badge(event.severity)
