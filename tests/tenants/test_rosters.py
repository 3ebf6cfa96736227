"""Lists of members, as people save them."""

import io
import zipfile
from base64 import b64encode
from contextlib import suppress

import openpyxl
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given, settings
from hypothesis import strategies as st

from tenants.actions import importing
from tenants.actions.institutions import create_institution
from tenants.errors import Conflict, Refused
from tenants.models import Affiliation, ChangeRequest, Letter, User
from tenants.rosters.reading import as_text, read_roster
from tests.support.pages import signed_in, words

ROWS = [
    ["Name", "E-Mail Address", "ROLE"],
    ["Équipe, Nord", " Nord@Lab.Example ", "Admin"],
    [],
    ["", "sud@lab.example", ""],
]
NAMED = [("nord@lab.example", "admin", "Équipe, Nord"), ("sud@lab.example", "", "")]


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(f'"{c}"' if "," in c else c for c in row) + end for row in rows)


def workbook(*sheets, hidden=False):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    if hidden:
        book.worksheets[-1].sheet_state = "hidden"
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()


def named(data):
    roster = read_roster(data)
    assert roster.problems == ()
    return [(entry.email, entry.role, entry.name) for entry in roster.entries]


TITLED = [["Members, autumn term"], ["Sent by office@lab.example"], [], *ROWS, ["", "", ""]]
SAVED = {
    "plain": text(ROWS).encode(),
    "excel utf-8": text(TITLED, end="\r\n").encode("utf-8-sig"),
    "european excel": ("sep=;\r\n" + text(TITLED, ";", "\r\n")).encode("cp1252"),
    "unicode text": text(TITLED, "\t", "\r\n").encode("utf-16"),
    "old mac": text(ROWS, "|", "\r").encode(),
    "two lists joined": text(ROWS + ROWS).encode(),
    "workbook": workbook([[None, *row] for row in TITLED]),
    "with a hidden sheet": workbook(ROWS, [["Email"], ["left@lab.example"]], hidden=True),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_names_the_same_people(form):
    assert named(SAVED[form]) == NAMED
    assert named(as_text(read_roster(SAVED[form]).entries).encode()) == NAMED


@pytest.mark.parametrize(
    ("given_text", "person"),
    [
        ("a@lab.example\n", ("a@lab.example", "", "")),
        ("Course list\n\na@lab.example\n", ("a@lab.example", "", "")),
        ("Student E-mail,Role\na@lab.example,viewer", ("a@lab.example", "viewer", "")),
        ("a@lab.example;Viewer", ("a@lab.example", "viewer", "")),
        ("email\nNight Shift <A@lab.example>", ("a@lab.example", "", "Night Shift")),
        ("mail\nmailto:a@lab.example\u200b\u00a0", ("a@lab.example", "", "")),
        ("Surname,First name,Email,Room\nShift,Night,a@lab.example,4", ("a@lab.example", "", "Night Shift")),
    ],
)
def test_other_shapes_of_a_list(given_text, person):
    assert named(given_text.encode()) == [person]


def test_each_bad_row_is_named_by_its_number_in_the_file():
    lines = [
        "Title",
        "email,role,note",
        "",
        "a@x.example,boss",
        "nobody,member",
        ",admin",
        "b@x.example,admin",
    ]
    lines += [
        "B@x.example,viewer",
        "c@x.example,member,x,y",
        'd@x.example,member,"open',
        "e@x.example,member",
    ]
    assert [str(problem) for problem in read_roster("\n".join(lines).encode()).problems] == [
        "Row 4: 'boss' is not a role. Use admin, member or viewer.",
        "Row 5: 'nobody' is not an email address.",
        "Row 6: It has no email address.",
        "Row 8: Row 7 says something else of b@x.example.",
        "Row 9: 'y' is in a column with no heading.",
        "Row 10: A cell runs over several lines with addresses. Is a quote left open?",
    ]


def test_a_name_is_too_long_wherever_it_stands():
    listed = f"email,name\na@x.example,{'N' * 151}\n{'N' * 151} <b@x.example>"
    assert [problem.row for problem in read_roster(listed.encode()).problems] == [2, 3]


def zeros():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(51_000_000))
    return packed.getvalue()


def test_a_file_that_cannot_be_read_says_why():
    for data, why in [
        (b"", "names nobody"),
        (b"email,role\n", "names nobody"),
        (b"\xd0\xcf\x11\xe0 and so on", "old or password-protected"),
        (workbook(ROWS)[:900], "not a workbook"),
        (workbook(ROWS, ROWS), "Several sheets"),
        (b"email,mail\na@x.example,b@x.example", "Two columns"),
        (b"email\n" + b"".join(b"%d@x.example\n" % n for n in range(2001)), "more than 2,000"),
        (zeros(), "too large"),
    ]:
        with pytest.raises(Refused, match=why):
            read_roster(data)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(list(SAVED.values())), st.integers(0, 6000), st.binary(max_size=8))
def test_a_damaged_file_is_refused_or_gives_valid_addresses(data, place, damage):
    place %= len(data)
    with suppress(Refused):
        assert all("@" in entry.email for entry in read_roster(data[:place] + damage + data[place:]).entries)


def roles(customer):
    with customer.owner.scope():
        return dict(customer.project.memberships.values_list("user__email", "role"))


def test_the_page_previews_and_then_imports(world):
    acme = world.customer("acme")
    client, before = signed_in(acme.admin), roles(acme)

    def upload(rows):
        return client.post("/projects/main/import/", {"file": SimpleUploadedFile("a.xlsx", workbook(rows))})

    assert "Row 5 'x' is not an email address" in words(upload([*ROWS, ["", "x"]]))
    assert "stop being an admin" in words(upload([*ROWS, ["", "admin@acme.example", "member"]]))
    preview = upload([*ROWS, ["", "viewer@acme.example", "member"], ["", "admin@acme.example"]])
    assert "Make 3 changes" in words(preview)
    assert roles(acme) == before

    done = client.post("/projects/main/import/", {"confirmed": preview.context["confirmed"]}, follow=True)
    assert "2 added, 1 changed and 1 as they were" in words(done)
    new = {"nord@lab.example": "admin", "sud@lab.example": "member", "viewer@acme.example": "member"}
    assert roles(acme) == before | new
    assert User.objects.get(email="nord@lab.example").name == "Équipe, Nord"
    with acme.owner.scope():
        assert [letter.recipients for letter in Letter.objects.all()] == [
            ["nord@lab.example"],
            ["sud@lab.example"],
        ]
    assert signed_in(acme.member).get("/projects/main/import/").status_code == 403


def test_the_api_imports_all_or_nothing(world, unscoped, monkeypatch):
    acme = world.customer("acme")
    create_institution(acme.owner, acme.tenant, "physics", "School of Physics")
    before = roles(acme)

    def send(actor, listed, **more):
        body = {"file": b64encode(listed.encode()).decode(), **more}
        return world.api(actor).post("/api/v1/projects/main/import/", body)

    listed = "email,institution\na@x.example,\nb@x.example,school of physics\n"
    assert "Row 3: Only an owner" in send(acme.admin, listed).json()["error"]["message"]
    assert "Row 4: 'law' is not an" in send(acme.owner, f"{listed}c@x.example,law").json()["error"]["message"]
    assert [row["change"] for row in send(acme.owner, listed, dry_run=True).json()] == ["add", "add"]
    with monkeypatch.context() as patch:
        patch.setattr(importing, "affiliate", lambda *_: (_ for _ in ()).throw(Conflict("Late.")))
        assert send(acme.owner, listed).status_code == 409
    assert (roles(acme), Letter.objects.count()) == (before, 0)

    assert [row["email"] for row in send(acme.owner, listed).json()] == ["a@x.example", "b@x.example"]
    assert ChangeRequest.objects.filter(reason__contains="x.example").count() == 0  # one for all of them
    assert ChangeRequest.objects.filter(reason__contains="were imported").exists()
    assert Affiliation.objects.get().user.email == "b@x.example"
    assert [row["change"] for row in send(acme.owner, listed).json()] == ["keep", "keep"]
