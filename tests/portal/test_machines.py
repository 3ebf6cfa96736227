"""Machines and racks through the command, the site file, the admin and the live view."""

import re
from dataclasses import asdict
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.lifecycle import enlist_nodes
from federation.actions.machines import save_machine
from federation.hardware.records import GpuReading
from federation.models import BmcOperation, Cluster, Machine, Node, Rack, Site
from federation.signals import machines_changed
from portal.sitefile.applying import apply_site
from scheduling.models import Attempt
from tenants.admin.cells import list_url, page_url
from tenants.errors import Refused
from tenants.models import AuditEntry
from tests.support.pages import socket, start, visitor, words

NODE = "hq-h100-1"
SITE = """
clusters: [{name: hq, most_nodes_out: 3}]
sites:
  - {name: Hall, budget_watts: 9000, racks: [{name: A1, units: 12, budget_watts: 5000}]}
machines:
  - {cluster: hq, name: hq-h100-1, rack: A1, position: 1, height: 4, bmc_url: "https://one.invalid"}
  - {cluster: hq, name: hq-h100-2, rack: A1, position: 7, height: 4}
"""


@pytest.fixture
def machine(world):
    with scopes_disabled():
        enlist_nodes()
        apply_site(world.staff, SITE.encode())
    return Machine.objects.get(name=NODE)


@pytest.fixture
def staff(world):
    return visitor("localhost", world.staff.user)


def read(**columns):
    now, gpus = timezone.now(), [asdict(GpuReading(index=n, utilisation=97, emulated=True)) for n in range(8)]
    usual = {"health": "critical", "power": "on", "watts": 5200, "celsius": 41, "emulated": True}
    Machine.objects.filter(name=NODE).update(
        **usual | {"bmc_seen_at": now} | columns, gpus=gpus, gpus_seen_at=now
    )


def run_work(world):
    workload = world.customer("aurora").submit(name="training", cluster="hq")
    with scopes_disabled():
        start(workload, NODE, [2])
        Attempt.objects.update(nodes=[NODE])
    return workload


def test_a_site_file_is_applied_once_and_names_the_line_of_a_clash(world, machine, unscoped):
    assert (machine.rack.site.budget_watts, machine.position, machine.cluster.most_nodes_out) == (9000, 1, 3)
    assert apply_site(world.staff, SITE.encode()).changes == []
    with pytest.raises(Refused, match="Line 7: hq-h100-2 and hq-h100-1 would overlap at unit 4"):
        apply_site(world.staff, SITE.replace("position: 7", "position: 4").encode())


def test_staff_describe_machines_with_the_command(committed, world, machine, command_of, tmp_path):
    run = command_of(world.staff)
    run("hardware site set Annex --budget-watts 100")
    assert run("--json hardware site set annex --budget-watts none")["budget_watts"] is None
    run("hardware rack set Annex A1 --units 8")
    assert "Name its site" in run("hardware add spare --cluster hq --rack A1", fails=True)
    assert "discovered" in run("hardware add spare --cluster hq --site Annex --rack A1 --position 8")
    assert "would reach unit 8" in run("hardware rack set Annex A1 --units 7", fails=True)
    assert "still holds machines" in run("hardware rack remove Annex A1", fails=True)
    assert "Retire it" in run(f"hardware remove {NODE}", fails=True)
    for line in ("remove spare", "rack remove Annex A1", "site remove Annex"):
        run(f"hardware {line}")
    assert [row["name"] for row in run("--json hardware site list")] == ["Hall"]

    for option in ("--bmc-url https://a:hunter2@b.invalid", "--metrics-url http://b.invalid/?token=hunter2"):
        assert "hunter2" not in run(f"hardware set {NODE} {option}", fails=True)
    (sheet := tmp_path / "racks.csv").write_text(f"Node,Position\n{NODE},2\n")
    assert run("hardware import", sheet) == f"Update machine {NODE}: position\n"
    run(f"hardware lifecycle {NODE} repair --reason Fan")
    (row,) = run("--json hardware list --lifecycle repair")
    assert (row["position"], row["watts"], row["health"], row["holds"]) == (
        2,
        None,
        "unknown",
        ["Repair: Fan"],
    )
    told = [event["text"] for event in run(f"--json hardware history {NODE}")]
    assert told[:2] == ["Repair: Fan", "Placed at Hall, rack A1, unit 2"]
    assert run("--json cluster set hq --most-nodes-out 1")["most_nodes_out"] == 1
    assert "staff" in command_of(world.customer("aurora").owner)("hardware list", fails=True)


def test_a_command_is_approved_by_confirming_and_needs_force_over_work(committed, world, machine, command_of):
    run, workload, cycle = (
        command_of(world.staff),
        run_work(world),
        f"hardware power {NODE} cycle --reason Stuck",
    )
    read()
    assert run(f"--json hardware show {NODE}")["gpus"][2]["workloads"] == [workload.pk]
    assert re.search(rf"{workload.pk} +emulated", run(f"hardware show {NODE}"))
    assert "training" in run(f"{cycle} --yes", fails=True)
    body = {"operation": "cycle", "reason": "Stuck"}
    assert world.api(world.staff).post(f"/api/v1/machines/{machine.pk}/command/", body).status_code == 409
    run(f"{cycle} --force", input="n\n", fails=True)
    with scopes_disabled():
        assert not BmcOperation.objects.exists()

    run(f"{cycle} --force", input="y\n")
    run(f"hardware cap {NODE} 3000 --reason Heat --yes")
    with scopes_disabled():
        cap, cycled = BmcOperation.objects.select_related("request")
    assert (cycled.request.state, cycled.request.approver, cap.argument) == (
        "approved",
        world.staff.user,
        "3000",
    )
    assert "forced, over training" in cycled.request.reason
    assert "is for the BMC" in run(f"hardware set {NODE} --bmc-url https://other.invalid", fails=True)


def test_a_machines_page_shows_its_work_and_warns_before_killing_it(world, machine, staff):
    workload, url = run_work(world), f"{list_url(Machine)}{machine.pk}/set_power/"
    Node.objects.filter(name=NODE).update(busy=[2, 3])
    read(faults=["PSU1 has failed"])
    page = words(staff.get(page_url(machine)))
    assert [part for part in (workload.pk, "PSU1 has failed", "BMC (emulated)") if part not in page] == []
    asked = staff.get(url)
    assert "kills other Slurm jobs, on 1 of its GPUs" in words(asked)
    form = {"action": "off", "reason": "Smoke", "seen": asked.context["seen"]}
    assert "has work" in words(staff.post(url, form))
    assert staff.post(url, form | {"force": "on"}).status_code == 302
    with scopes_disabled():
        assert BmcOperation.objects.get().action == "off"


def test_the_admin_adds_edits_and_imports(machine, staff, unscoped):
    staff.post(f"{list_url(Site)}add/", {"name": "Annex"})
    staff.post(
        f"{list_url(Rack)}add/", {"site": Site.objects.get(name="Annex").pk, "name": "B1", "units": 42}
    )
    place = {"rack": Rack.objects.get(name="B1").pk, "position": 1, "height": 4}
    read()
    assert staff.post(page_url(machine), place).status_code == 302
    moved = Machine.objects.get(name=NODE)
    assert (moved.rack.name, moved.position, moved.bmc_url, moved.watts) == ("B1", 1, "", None)
    new = {"cluster": Cluster.objects.get(name="hq").pk, "name": "spare", **place}
    assert "would overlap" in words(staff.post(f"{list_url(Machine)}add/", new))
    assert staff.post(f"{list_url(Machine)}add/", new | {"position": 5}).status_code == 302

    def upload(position, **more):
        file = SimpleUploadedFile("racks.csv", f"Node,U\nspare,{position}\n".encode())
        return words(staff.post("/admin/import-machines/", {"file": file, **more}, follow=True))

    assert "Row 2: spare and hq-h100-1 would overlap" in upload(2)
    assert "Update machine spare: position" in upload(9, dry_run="on")
    assert "Changes made: 1." in upload(9)
    done = set(AuditEntry.objects.values_list("action", flat=True))
    assert done >= {"site.add", "rack.add", "machine.add", "machine.update", "machine.import"}


def test_the_rack_view_sums_only_what_is_known_and_lets_old_readings_go(machine, staff):
    def rack():
        response = staff.get("/admin/racks/")
        response.content = re.search(r"<article.*?</article>", response.text, re.DOTALL)[0]
        return words(response), re.findall(r'aria-label="(\w+)"', response.content.decode())

    read()
    text, healths = rack()
    assert ("At least 5.2 kW of 5.0 kW Over budget" in text, healths) == (True, ["unknown", "critical"])
    assert text.count("2U free") == 2
    read(bmc_seen_at=timezone.now() - timedelta(days=1))
    text, healths = rack()
    assert ("Unknown of 5.0 kW 2 unknown" in text, "41" in text, healths) == (True, False, ["unknown"] * 2)


def test_the_rack_view_follows_readings_and_edits(committed, world, machine, staff):
    def until_shown(opened, text):
        assert any(text in opened.update().get("map", "") for _ in range(3))

    with socket("/admin/live/racks/", staff) as opened:
        until_shown(opened, NODE)
        read()
        machines_changed.send(Machine, cluster=machine.cluster)
        until_shown(opened, "41 °C")
        with scopes_disabled():
            save_machine(world.staff, machine, position=3)
        until_shown(opened, "<small>3</small>")
