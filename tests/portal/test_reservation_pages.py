import re
from datetime import timedelta
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from federation.models import Cluster
from portal.pages.periods import midnight
from scheduling.actions.reserving import book_maintenance, book_reservation
from scheduling.models import Attempt, Reservation, Workload
from tenants.actions.projects import create_project
from tenants.models import Project
from tests.support.pages import body, signed_in, start, words
from tests.support.world import add_cluster

pytestmark = pytest.mark.usefixtures("unscoped")
URL = "/reservations/"


@pytest.fixture
def acme(world):
    return world.customer("acme", reserved={"h100": 8})


def day(number):
    return midnight(timezone.now().date() + timedelta(days=number))


def book(world, project, starts=2, ends=3, **fields):
    fields = {"gpus": 8, "gpu_model": "a100"} | fields
    return book_reservation(
        world.staff, project, starts=day(starts) if starts else None, ends=day(ends), **fields
    )


def typed(**fields):
    times = {"starts": f"{day(2):%Y-%m-%d}T09:30", "ends": f"{day(3):%Y-%m-%d}T00:00"}
    return {"project": "main", "gpu_model": "a100", "gpus": "3", **times} | fields


def free(response):
    rows = response.context["calendar"].rows
    return {(row.cluster, row.gpu_model): [each.gpus for each in row.days] for row in rows}


def test_the_calendar_shows_others_bookings_only_as_fewer_gpus(acme, world):
    theirs = book(world, world.customer("rival").project, name="their launch")
    hidden = book(world, create_project(world.staff, acme.tenant, "private", "Private"), 4, 6)
    response = signed_in(acme.member).get(URL)
    assert free(response) == {
        ("campus", "h100"): [8] * 7,
        ("campus", "l40s"): [8] * 7,
        ("hq", "a100"): [8, 8, 0, 8, 0, 0, 8],
        ("hq", "h100"): [8] * 7,  # the other node is committed
    }
    marks = (theirs.pk, hidden.pk, "rival", "their launch", "Private", "a reservation of yours")
    assert not [mark for mark in marks if mark in body(response)]
    assert body(signed_in(acme.owner).get(URL)).count("a reservation of yours") == 2
    for row in (theirs, hidden):
        assert signed_in(acme.member).get(f"{URL}{row}/").status_code == 404


def test_maintenance_is_marked_with_its_reason_in_its_own_week(acme, world):
    campus, client = Cluster.objects.get(name="campus"), signed_in(acme.billing)
    book_maintenance(world.staff, campus, starts=day(8), ends=day(9), nodes="campus-l40s-1", reason="<b>Fans")
    this_week = client.get(URL)
    assert "Fans" not in body(this_week)
    assert 'rel="prev"' not in body(this_week)
    next_week = client.get(URL + re.search(r'rel="next" href="(.*?)"', body(this_week))[1])
    assert free(next_week)["campus", "l40s"] == [8, 0, 8, 8, 8, 8, 8]
    assert body(next_week).count("with maintenance") == 1
    assert "00:00 UTC: <b>Fans" in words(next_week)
    assert "<b>Fans" not in body(next_week)


def test_the_calendar_stays_within_the_days_and_the_regions_that_can_be_booked(acme, world):
    client = signed_in(acme.owner)
    assert client.get(URL, {"first": "2001-01-01"}).context["calendar"].week.start == day(0)
    assert 'rel="next"' not in body(client.get(URL, {"first": "8000-01-01"}))
    for wrong in ({"first": "soon"}, {"day": "9999-12-31"}):
        assert client.get(URL, wrong).status_code == 400
    Cluster.objects.filter(name="hq").update(region="eu")
    resident = create_project(world.staff, acme.tenant, "resident", "Resident")
    Project.objects.filter(pk=resident.pk).update(regions=["eu"])
    assert len(free(client.get(URL))) == 4
    assert set(free(client.get(URL, {"project": "resident"}))) == {("hq", "a100"), ("hq", "h100")}


def test_an_admin_picks_a_day_books_it_and_is_told_how_to_use_it(acme):
    client = signed_in(acme.admin)
    links = map(unescape, re.findall(r'class="day"[^>]* href="(.*?)#book"', body(client.get(URL))))
    picked = client.get(URL + next(link for link in links if f"a100&day={day(2).date()}" in link))
    for filled in ('value="a100" selected', 'value="hq" selected', f'value="{day(2).date()}T00:00"'):
        assert filled in body(picked)
    page = words(client.post(URL, typed(name="<b>Launch"), follow=True))
    row = Reservation.objects.get()
    assert (row.gpus, row.starts, row.ends) == (8, day(2) + timedelta(hours=9.5), day(3))
    for text in (
        "<b>Launch Pending",
        f"moorage submit --project main --reservation {row}",
        f"sbatch -A mg_acme_main -p mg_a100 -q mg_hq_acme_guaranteed --reservation=mg_{row}",
    ):
        assert text in page
    for url in (URL, f"{URL}{row}/", f"/workloads/new/?reservation={row}"):
        assert "&lt;b&gt;Launch" in body(client.get(url))
        assert "<b>Launch" not in body(client.get(url))
    assert re.search(f'value="{row}"[^>]* selected', body(client.get(f"/workloads/new/?reservation={row}")))


@pytest.mark.parametrize(
    ("wrong", "status", "message"),
    [
        ({"gpus": "99"}, 409, "aren't free for all of that time"),
        ({"gpus": "0"}, 400, "greater than or equal to 1"),
        ({"gpu_model": "z1"}, 400, "No z1 GPUs can be booked"),
        ({"starts": "2001-01-01T00:00"}, 400, "Its start has passed"),
        ({"ends": "2001-01-01T00:00"}, 400, "end after it starts"),
        ({"ends": "9999-12-31T23:59-23:00"}, 400, "a year from 1970 to 9000"),
        ({"ends": "soon"}, 400, "valid date/time"),
    ],
)
def test_a_refused_booking_says_why_and_keeps_what_was_typed(acme, wrong, status, message):
    response = signed_in(acme.admin).post(URL, typed(name="kept", **wrong))
    assert response.status_code == status
    assert message in words(response)
    assert 'value="kept"' in body(response)
    assert not Reservation.objects.exists()


def test_only_an_admin_books_and_cancels(acme, world):
    row, member, admin = book(world, acme.project), signed_in(acme.member), signed_in(acme.admin)
    for url in (URL, f"{URL}{row}/"):
        assert "/cancel/" not in body(member.get(url))
        assert "waits in it is cancelled too" in body(admin.get(url))
    refused = member.post(URL, typed(gpu_model="l40s"))
    assert refused.status_code == 403
    assert "Only an admin of the project" in words(refused)
    assert member.post(f"{URL}{row}/cancel/").status_code == 403
    page = words(admin.post(f"{URL}{row}/cancel/", follow=True))
    assert "on hq Cancelled" in page
    assert "How to use it" not in page
    assert free(admin.get(URL))["hq", "a100"] == [8] * 7
    assert admin.post(f"{URL}{row}/cancel/").status_code == 409


def test_work_in_a_reservation_is_listed_there_and_not_set_against_the_commitment(acme, world):
    row, client = book(world, acme.project, 0, gpu_model="h100", cluster="hq"), signed_in(acme.member)
    fields = {"source": "command", "command": "true", "project": "main", "gpus": "2", "reservation": row.pk}
    client.post("/workloads/new/", fields | {"name": "inside"})
    inside = start(Workload.objects.get(), row.nodes[0], [0, 1])
    direct = Workload.objects.create(project=acme.project, name="by-sbatch", origin="direct")
    Attempt.objects.create(workload=direct, number=1, cluster=row.cluster, reservation=row.pk)
    acme.submit(name="outside")
    for text in ("Guaranteed H100 0 of 8", "Reservations 2 of 8"):
        assert text in words(client.get("/"))
    page = words(client.get(f"{URL}{row}/", headers={"HX-Request": "true"}))
    assert [name in page for name in ("inside", "by-sbatch", "outside")] == [True, True, False]
    assert f'href="{URL}{row}/"' in body(client.get(f"/workloads/{inside}/"))


def test_ten_times_the_clusters_and_bookings_take_no_more_queries(acme, world):
    def counts_with(numbers):
        for n in numbers:
            cluster = add_cluster(f"c{n}", {f"m{n}": 1})
            book(world, create_project(world.staff, acme.tenant, f"p{n}", "P"), gpu_model=f"m{n}")
            book(world, acme.project, 3, 4, gpu_model=f"m{n}")
            book_maintenance(world.staff, cluster, starts=day(5), ends=day(6), reason="Fans")
            acme.submit(reservation=first.pk)
        found = []
        for actor, url in (
            (acme.owner, URL),
            (acme.member, f"{URL}{first}/"),
            (acme.member, "/workloads/new/"),
        ):
            client = signed_in(actor)
            client.get(url)
            with CaptureQueriesContext(connection) as queries:
                assert client.get(url).status_code == 200
            found.append(len(queries))
        return found

    first = book(world, acme.project)
    assert counts_with([0]) == counts_with(range(1, 10))
