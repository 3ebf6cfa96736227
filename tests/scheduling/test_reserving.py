import random
import threading
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from federation.models import Cluster
from scheduling import tasks
from scheduling.actions.contracts import sign_contract
from scheduling.actions.reserving import book_maintenance, book_reservation, cancel_reservation
from scheduling.models import Commitment, Reservation
from tenants.errors import Conflict, Forbidden, Refused
from tests.support.rows import fresh, run, where
from tests.support.world import terms

URL = "/api/v1/reservations/"
SOON = timezone.now().replace(microsecond=0) + timedelta(days=2)


def days(first, last):
    return {"starts": SOON + timedelta(days=first), "ends": SOON + timedelta(days=last)}


def book(customer, gpus=8, gpu_model="h100", by=None, **rest):
    return book_reservation(
        by or customer.admin, customer.project, gpus=gpus, gpu_model=gpu_model, **days(0, 1) | rest
    )


@pytest.fixture
def acme(world):
    return world.customer("acme", burst=24)


def test_a_booking_takes_whole_nodes_and_shows_in_what_is_available(world, acme):
    api, term = world.api(acme.admin), {name: at.isoformat() for name, at in days(0, 1).items()}
    booked = api.post(URL, {"project": "main", "gpus": 9, "gpu_model": "H100"} | term).json()
    assert (booked["cluster"], booked["gpus"], booked["state"]) == ("hq", 16, "pending")

    def h100s():
        rows = world.api(acme.viewer).get("/api/v1/availability/", term).json()
        return [row["gpus"] for row in rows if row["gpu_model"] == "h100"]

    assert h100s() == [0, 8]
    assert world.api(acme.member).post(f"{URL}{booked['id']}/cancel/").status_code == 403
    assert api.post(f"{URL}{booked['id']}/cancel/").json()["state"] == "cancelled"
    assert h100s() == [16, 8]


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"gpus": 17}, Conflict, "The most is 16 on hq, 8 on campus"),
        ({"gpus": 0}, Refused, "at least one"),
        ({"gpu_model": "v100"}, Refused, "The models are: a100, h100, l40s"),
        ({"cluster": "moon"}, Refused, "no cluster 'moon'"),
        (days(1, 1), Refused, "end after it starts"),
        (days(0, 91), Refused, "90 days"),
        (days(-3, 1), Refused, "has passed"),
        (days(400, 401), Refused, "within a year"),
    ],
)
def test_a_booking_that_cannot_be_made_is_refused_with_the_reason(acme, unscoped, fields, error, message):
    with pytest.raises(error, match=message):
        book(acme, **fields)


def test_bookings_stay_within_the_contract_unless_staff_make_them(world, unscoped):
    small = world.customer("small", burst=12, ends=SOON + timedelta(days=5))
    with pytest.raises(Forbidden):
        book(small, by=small.member)
    book(small)
    with pytest.raises(Conflict, match="ceiling of 12, which leaves 4"):
        book(small, gpus=1)
    with pytest.raises(Conflict, match="no contract in force"):
        book(small, **days(4, 6))
    assert book(small, **days(1, 2)).gpus == book(small, by=world.staff).gpus == 8


def test_bookings_and_commitments_never_overlap_past_capacity_in_any_order(world, acme, unscoped):
    chance, made = random.Random(3), set()
    for number in range(40):
        first = chance.randrange(12)
        term, gpus, kind = (
            days(first, first + chance.randint(1, 3)),
            chance.randint(1, 12),
            chance.random() < 0.5,
        )
        try:
            if kind:
                book(acme, gpus, by=world.staff, **term)
            else:
                sign_contract(world.staff, acme.tenant, terms(f"N-{number}", reserved={"h100": gpus}, **term))
            made.add((kind, True))
        except Conflict:
            made.add((kind, False))
    assert len(made) == 4
    for cluster, capacity in (("hq", 16), ("campus", 8)):
        for moment in (SOON + timedelta(days=day + 0.5) for day in range(15)):
            then = {"cluster__name": cluster, "starts__lte": moment, "ends__gt": moment}
            booked = Reservation.objects.filter(**then)
            assert sum(row.gpus for row in (*booked, *Commitment.objects.filter(**then))) <= capacity
            nodes = [node for row in booked for node in row.nodes]
            assert len(nodes) == len(set(nodes))


def test_of_two_bookings_at_once_only_one_gets_the_last_node(committed, world, acme):
    clients, statuses = [world.api(acme.admin) for _ in range(3)], []

    def send(api):
        statuses.append(
            api.post(URL, {"project": "main", "gpus": 8, "gpu_model": "a100"} | days(0, 1)).status_code
        )
        connection.close()

    threads = [threading.Thread(target=send, args=[api]) for api in clients]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(statuses) == [201, 409, 409]


def test_a_node_is_not_booked_under_a_job_that_nothing_can_preempt(world, acme, unscoped):
    globex = world.customer("globex", reserved={"h100": 1})
    node = next(iter(run(globex.submit(tier="guaranteed", time="9-0")).attempts.get().held))
    assert book(acme, cluster="hq").nodes != [node]


def test_work_keeps_off_booked_nodes_unless_it_ends_first_or_is_reclaimable_while_they_idle(
    world, acme, unscoped
):
    globex = world.customer("globex", burst=24)
    book(acme, gpu_model="l40s")
    assert where(globex.submit(gpu_model="l40s", time="3-0")) is None
    assert where(globex.submit(gpu_model="l40s", time="1-0"))

    booking = book(acme, gpu_model="a100", starts=None)
    assert where(globex.submit(gpu_model="a100", time="1")) is None
    borrower = run(globex.submit(gpu_model="a100", tier="reclaimable"))
    own = acme.submit(script=f"#!/bin/sh\n#SBATCH --gpus=8 --reservation={booking.slurm_name}\ntrue\n")
    assert [w.attempts.get().reservation for w in (borrower, own)] == [booking.pk] * 2
    assert own.tier == "guaranteed"
    with pytest.raises(Refused, match="holds no reservation"):
        globex.submit(reservation=booking.pk)

    cancel_reservation(acme.admin, booking)
    tasks.sweep()
    assert (fresh(own).state, borrower.attempts.get().evicted) == (
        "cancelled",
        "The reservation that it borrowed is over.",
    )


def test_maintenance_avoids_bookings_and_breaks_commitments_only_if_forced(world, acme, unscoped):
    hq, why = Cluster.objects.get(name="hq"), {"reason": "Firmware"} | days(0, 1)
    booking = book(acme, gpu_model="a100")
    world.customer("globex", reserved={"h100": 12})
    with pytest.raises(Conflict, match=f"The reservation {booking} has hq-a100-1"):
        book_maintenance(world.staff, hq, **why)
    with pytest.raises(Refused, match="no node hq-h100-3"):
        book_maintenance(world.staff, hq, nodes="hq-h100-[2-3]", **why)
    with pytest.raises(Refused, match="can't be read"):
        book_maintenance(world.staff, hq, nodes="hq-[2", **why)
    with pytest.raises(Conflict, match="would be 4 h100 short"):
        book_maintenance(world.staff, hq, nodes="hq-h100-2", **why)
    book_maintenance(world.staff, hq, nodes="hq-h100-[1-2]", force=True, **why)

    late = acme.submit(gpus=16, time="3-0")
    assert (where(late), late.estimated_start) == (None, why["ends"])
    (shown,) = world.api(acme.viewer).get("/api/v1/maintenance/").json()["results"]
    assert world.api(acme.owner).post(f"/api/v1/maintenance/{shown['id']}/cancel/").status_code == 403
    assert world.api(world.staff).post(f"/api/v1/maintenance/{shown['id']}/cancel/").status_code == 200
    tasks.sweep()
    assert where(late)
