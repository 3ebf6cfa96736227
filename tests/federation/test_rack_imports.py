import io

import openpyxl
import pytest

from federation.actions.importing import import_machines
from federation.actions.lifecycle import enlist_nodes, set_lifecycle
from federation.models import Machine, Rack, Site
from tenants.errors import Forbidden, Refused
from tenants.models import AuditEntry

SHEET = """Node,Cluster,Site,Rack,Position,Height,BMC,BMC secret,Rack budget (W),Notes
hq-h100-1,,Hall 1,A1,1,4,bmc-1.invalid,hall1,40000,
hq-h100-2,hq,Hall 1,a1,U5,4U,ipmi://bmc-2.invalid,hall1,,loud
spare-1,hq,Hall 1,A2,,,,,,
,,Hall 1,A3,,,,,,
"""


@pytest.fixture
def take(world, unscoped):
    enlist_nodes()
    return lambda text, **options: import_machines(
        world.staff, text if isinstance(text, bytes) else text.encode(), **options
    )


def placed():
    rows = Machine.objects.exclude(rack=None)
    return list(rows.values_list("name", "rack__name", "position", "height", "bmc_url"))


def workbook(text):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Our racks"])
    for line in text.splitlines():
        book.active.append([float(cell) if cell.isdigit() else cell for cell in line.split(",")])
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "data", [SHEET, SHEET.replace(",", ";").encode("utf-16"), workbook(SHEET)], ids=["csv", "utf-16", "xlsx"]
)
def test_a_sheet_places_machines_and_changes_nothing_the_second_time(take, data):
    foreseen = take(data, dry_run=True)
    assert (placed(), Site.objects.count()) == ([], 0)
    assert not AuditEntry.objects.filter(action__startswith="machine").exists()
    assert take(data) == foreseen
    assert placed() == [
        ("hq-h100-1", "A1", 1, 4, "https://bmc-1.invalid"),
        ("hq-h100-2", "A1", 5, 4, "ipmi://bmc-2.invalid"),
        ("spare-1", "A2", None, 1, ""),
    ]
    assert list(Rack.objects.values_list("name", "budget_watts")) == [
        ("A1", 40000),
        ("A2", None),
        ("A3", None),
    ]
    assert foreseen.notes == ["These columns were not read: Notes."]
    assert take(data).changes == []


def test_two_machines_can_swap_places_and_an_old_list_ends_no_repair(take, world):
    take(SHEET)
    set_lifecycle(world.staff, Machine.objects.get(name="hq-h100-1"), "repair", "A fan")
    done = take("Node,U,Lifecycle\nhq-h100-1,5,In service\nhq-h100-2,1,\nnew-1,,Provisioning", cluster="hq")
    assert [row[2] for row in placed()] == [5, 1, None]
    stages = dict(Machine.objects.values_list("name", "lifecycle"))
    assert (stages["hq-h100-1"], stages["new-1"]) == ("repair", "provisioning")
    assert "hq-h100-1 keeps its lifecycle" in done.notes[0]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("n1,hq,Hall 1,A1,8,2", "n1 and hq-h100-2 would overlap at unit 8 of rack A1"),
        ("n1,hq,Hall 1,A1,42,2", "would reach unit 43"),
        ("n1,hq,Hall 1,A1,0", "position must be from 1 to 100"),
        ("n1,hq,,,9", "has a position, but no rack"),
        ("n1,hq,,B9", "is new, so it needs a Site"),
        ("n1", "is new, so it needs a Cluster"),
        ("Total,hq", "a row of totals"),
        ("n1,moon", "There is no cluster 'moon'"),
        ("n[1-4],hq", "can't be one node's name"),
        ("HQ-H100-1", "is already on row 2"),
        ("n1,hq,,,,,root:hunter2@bmc.invalid", "can't hold a login"),
        ("n1,hq,,,,,,hunter2!", "never a password"),
        ("n1,hq,,,,,https://BMC-1.invalid:443/", "the same BMC address"),
        (",,Hall 1,A1,,,,,30000", "but row 2 gives 40000"),
        (",,Hall 1,A1,,,,,40.000", "Write a whole number"),
        (",,Hall 1,A1,20", "names no node"),
        ('n1,hq,,,,,,,,"open\nn2,hq,,,,,,,,', "Is a quote left open?"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_kept(take, row, said):
    with pytest.raises(Refused) as refusal:
        take(SHEET + row)
    _, problem = str(refusal.value).splitlines()
    assert problem.startswith("Row 6: ")
    assert said in problem
    assert "hunter2" not in problem
    assert (placed(), Site.objects.count()) == ([], 0)


@pytest.mark.parametrize("heading", ["Password", "bmc_pass", "iDRAC PW", "BMCPasswd"])
def test_a_column_of_passwords_is_refused(take, heading):
    with pytest.raises(Refused, match=r"Row 1: .* seems to hold passwords"):
        take(SHEET.replace("Notes", heading))


def test_only_staff_import(world):
    with pytest.raises(Forbidden):
        import_machines(world.customer("aurora").owner, SHEET.encode())
