"""Inventories as people write them and spreadsheets save them."""

import io
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from federation.provisioning.inventory import InventoryError, Mount, Role, Switch
from federation.provisioning.reading import read_inventory
from federation.provisioning.rendering import render

EXAMPLES = Path(__file__).parents[3] / "examples/inventories"
CLEAN, YAML = (EXAMPLES / "north.csv").read_text(), (EXAMPLES / "south.yaml").read_text()
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def read(content, name="hosts.csv", **options):
    return read_inventory(content if isinstance(content, bytes) else content.encode(), name, **options)


def refusal(content, name="hosts.csv", **options):
    with pytest.raises(InventoryError) as caught:
        read(content, name, **options)
    return str(caught.value)


def workbook(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([float(cell) if cell.isdigit() else cell or None for cell in row])
    book.save(saved)
    return saved.getvalue()


def test_a_plain_list_of_nodes_is_a_whole_cluster():
    inventory = read(CLEAN)
    first, _, third, amd, cpu = inventory.hosts
    assert (inventory.cluster, inventory.notes) == ("north", ())
    assert first.roles == {Role.CONTROLLER, Role.COMPUTE, Role.STORAGE}
    assert (third.name, third.cpus, third.memory_mb, third.gpus, third.switch) == (
        "gpu03",
        96,
        512000,
        4,
        "leaf2",
    )
    assert [(host.gpu_model, host.gpu_vendor) for host in (third, amd, cpu)] == [
        ("a100", "nvidia"),
        ("mi300x", "amd"),
        ("", ""),
    ]
    assert read("\n".join(CLEAN.splitlines()[:2])).hosts[0].roles == {Role.CONTROLLER, Role.COMPUTE}


SAVED = {
    "excel": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "german": ("sep=;\nGeräte;;\n;;\n" + CLEAN.replace(",", ";").replace("512000", "512.000")).encode(
        "cp1252"
    ),
    "thousands": CLEAN.replace("1024000", '"1,024,000"').replace("512000", '"512,000.00"'),
    "spaced thousands": CLEAN.replace("1024000", "1\u202f024\u202f000"),
    "decimals": CLEAN.replace(",8,", ",8.0,").replace(",128,", ",128.00,"),
    "exponents": CLEAN.replace(",128,", ",1.28E+02,").replace("512000", "5.120000e5"),
    "full width": CLEAN.replace("128", "\uff11\uff12\uff18"),
    "row of units": CLEAN.replace("switch\n", "switch\n,,cores,MB,,cards,\n"),
    "units": CLEAN.replace("1024000", "1000 GB").replace("512000", "500G"),
    "headings": "Cluster,Host Name,CPUs,Memory (MB),GPU Model,# GPUs,Leaf switch\n" + CLEAN.split("\n", 1)[1],
    "capitals": CLEAN.replace("h100", "H100").replace("north", "North").replace("leaf2", "Leaf2"),
    "padding": "".join(f", {' , '.join(row)},,\n,,,\n" for row in ROWS),
    "other order": "".join(",".join([*row[::-1], "Notes"]) + "\n" for row in ROWS),
    "merged cluster": CLEAN.replace("north", "").replace(",gpu01", "north,gpu01"),
    "no gpus": CLEAN.replace(",,0,", ",none,-,"),
    "totals": CLEAN + "Total,,608,4864000,,28,\n\nExported on Monday by Ann\n# end\n",
    "joined": CLEAN.replace("north,gpu03", ",".join(ROWS[0]) + "\nnorth,gpu03"),
    "workbook": workbook(Notes=[["Ask Ann"]], Hosts=[["Our hosts"], [], *ROWS]),
}


@pytest.mark.parametrize("form", SAVED)
def test_one_saved_from_a_spreadsheet_reads_as_the_clean_one(form):
    assert read(SAVED[form], "export") == read(CLEAN)


def test_what_is_passed_over_is_told():
    assert read(SAVED["other order"]).notes == ("These columns mean nothing here: 'Notes'.",)
    assert read(SAVED["totals"]).notes[0] == "Row 7 is passed over: 'Total'."


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("gpu03", "GPU01", "Row 4: GPU01 is a duplicate of the host on row 2."),
        ("gpu03", "gpu[02-03]", "Row 4: gpu02 is a duplicate of the host on row 3."),
        ("gpu03", "gpu01.north.example", "Row 4: gpu01 is a duplicate"),
        ("4,leaf2", "4,leaf-02", "Row 4: gpu03 is on the unknown switch leaf-02. Did you mean leaf2?"),
        ("4,leaf2", "4,TBD", "Row 4: gpu03 is on the unknown switch tbd."),
        ("4,leaf2", "4,", "Row 4: the switch of gpu03 is unknown"),
        ("4,leaf2", "4,leaf2 Nodes=x", "Row 4: switch is 'leaf2 Nodes=x'"),
        ("gpu03", "gpu03 State=DOWN", "Row 4: name is 'gpu03 State=DOWN'"),
        ("gpu03", "", "Row 4: this host has no name."),
        ("gpu03", "ALL", "Row 4: name is 'ALL'"),
        ("gpu03", "gpu[3-1]", "Row 4: name is 'gpu[3-1]', but must be a range"),
        ("512000", "5.12E+05", "Row 4: memory_mb is '5.12E+05', but must be written out in full."),
        ("512000", "1.500 GB", "with no separator of thousands"),
        ("512000", "512,000", "Row 4: it has a value in a column with no heading."),
        ("512000", "", "Row 4: gpu03 computes, so it needs memory_mb."),
        ("a100,4", "a100,2.5", "Row 4: gpus is '2.5'"),
        ("a100,4", "a100,", "Row 4: gpu03 has a gpu_model, but no gpus."),
        ("a100,4", ",4", "Row 4: gpu03 has 4 GPUs, but no gpu_model."),
        ("a100", '"a100', "Row 4: a cell runs over what look like later rows."),
        ("north,gpu03", "west,gpu03", "several clusters: north (from row 2), west (from row 4)"),
        ("switch", "host", "Row 1: the columns 'node' and 'host' mean the same."),
        ("node,", "thing,", "It needs a row of headings"),
    ],
)
def test_a_mistake_is_named_with_its_row(old, new, words):
    assert words in refusal(CLEAN.replace(old, new))


def test_every_bad_row_is_named_at_once_as_the_spreadsheet_numbers_it():
    lines = refusal("Our hosts\n\n" + CLEAN.replace("96", "many").replace("gpu04", "gpu01")).splitlines()
    assert [line[:17] for line in lines] == ["hosts.csv: Row 6:", "hosts.csv: Row 7:"]


def test_a_table_may_list_its_switches():
    listed = "node,role,cpus,memory_gb,switch\nspine,switch\nleaf1,switch,,,spine\na,,8,64,leaf1\n"
    assert read(listed, cluster="x").switches == (Switch("spine"), Switch("leaf1", "spine"))
    assert "Row 5: b is on the unknown switch leaf7." in refusal(listed + "b,,8,64,leaf7\n", cluster="x")
    book = workbook(Hosts=ROWS, Switches=[["Switch", "Uplink"], ["leaf1", "core"]])
    assert "Sheet Switches, row 2: leaf1 is under the unknown switch core." in refusal(book, "a.xlsx")
    assert "Row 4: gpu03 is on the unknown switch leaf2." in refusal(book, "a.xlsx")


def test_one_cluster_of_several_is_chosen_by_name():
    both = CLEAN + "west,gpu01,8,8000,t4,1,\n"
    assert read(both, cluster="North") == read(CLEAN)
    assert [host.gpu_model for host in read(both, cluster="west").hosts] == ["t4"]
    assert "No row is of the cluster east" in refusal(both, cluster="east")


def test_a_bmcs_password_is_not_repeated():
    said = refusal("cluster,node,cpus,memory_mb,bmc\nx,a,1,1000,https://root:calvin@bmc1\n")
    assert "Row 2: bmc" in said
    assert "calvin" not in said


def test_yaml_says_everything():
    inventory = read(YAML, "south.yaml")
    head, _, second, *_, amd, burst = inventory.hosts
    assert (inventory.controller, head.roles) == (head, {Role.CONTROLLER, Role.LOGIN})
    assert (second.name, second.address, second.bmc) == ("gpu02", "192.0.2.12", "https://203.0.113.12")
    assert (second.fabric_address, amd.memory_mb) == ("198.51.100.12/24", 2 * 2**20)
    assert (burst.cloud, burst.cloud_id, inventory.cloud.stop[-1]) == (True, "i-0123456789abcdef0", "{id}")
    assert inventory.users == (("alice", 2001), ("bob", 2002))
    nas = Mount(kind="nfs", source="nas.south.example:/shared", path="/shared", options="vers=4.2,hard")
    assert (inventory.mounts, inventory.containers, inventory.kubernetes) == ((nas,), True, False)
    assert read(YAML.replace("\n", "\r\n").encode("utf-16"), "63") == inventory


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("name: amd01", "name: gpu03", "Line 32: gpu03 is a duplicate of the host on line 21."),
        ("switch: leaf2", "switch: leaf3", "Line 38: amd01 is on the unknown switch leaf3."),
        ("{name: spine}", "{name: spine, uplink: leaf1}", "Line 11: the uplinks of spine lead back to it."),
        ("192.0.2.21", "192.0.2.13", "Line 33: amd01 has the address of gpu03, on line 21."),
        ("192.0.2.21", "192.0.2.321", "Line 33: address is '192.0.2.321'"),
        ("192.0.2.[11-14]", "192.0.2.[11-13]", "Line 22: address gives 3 values for 4 hosts."),
        ("sockets: 2", "sokets: 2", "Line 26: unknown key 'sokets'. Did you mean sockets?"),
        ("sockets: 2", "sockets: 3", "which its sockets and threads don't divide"),
        ("cpus: 192", "cpus: 192\n    roles: controller", "amd01 has the role controller, as head does."),
        ("cpus: 48", "cpus: 48\n    roles: login", "so it can only compute"),
        ("[controller, login]", "[controller, storage]", "head would serve /shared"),
        ("bob: 2002", "bob: 2001", "Line 4: The uid 2001 is already given"),
        ("bob: 2002", "bob: 0", "Line 4: bob is '0'"),
        ("path: /shared", "path: /shared/../etc", "Line 9: path is"),
        ("vers=4.2,hard", "{{ 7 * 7 }}", "Line 9: options is"),
        ("stop-instances --instance-ids {id}", "stop-instances", "Line 16: stop doesn't say which machine."),
        ("cluster: south", "", "Nothing names the cluster."),
    ],
)
def test_a_mistake_in_yaml_is_named_with_its_line(old, new, words):
    assert words in refusal(YAML.replace(old, new), "south.yaml")


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([(CLEAN, "a.csv"), (YAML, "a.yaml")]), st.data())
def test_a_damaged_file_is_refused_or_rendered(sample, data):
    text, name = sample
    start = data.draw(st.integers(0, len(text)))
    end, patch = start + data.draw(st.integers(0, 12)), data.draw(st.text(',:[]{}-"\n #&*0a', max_size=4))
    with suppress(InventoryError):
        inventory = read(text[:start] + patch + text[end:], name)
        lines = render(inventory)["slurm.conf"].splitlines()
        assert sum(line.startswith("NodeName=") for line in lines) == len(inventory.having(Role.COMPUTE))
