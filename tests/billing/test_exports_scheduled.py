import os
import signal
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import connections
from django_scopes import scopes_disabled

from billing.actions import exports
from billing.actions.exports import add_schedule, change_schedule, write_due_exports
from billing.models.exports import ExportSchedule
from billing.tasks.exports import write_exports
from tenants.errors import Refused
from tenants.models import Letter
from tests.support.exports import consortium, csv_rows
from tests.support.money import JANUARY, at, invoice_for, used
from tests.support.pages import visitor, words
from tests.support.waiting import until

SCHEDULES = "/api/v1/export-schedules/"


@pytest.fixture(autouse=True)
def root(settings, tmp_path):
    settings.EXPORTS_DIR = str(tmp_path)
    return tmp_path


@pytest.fixture
def acme(world):
    return consortium(world)


@pytest.fixture
def daily(world, acme, unscoped):
    return add_schedule(world.staff, "daily", "day", acme.tenant, next_day=date(2024, 1, 2))


def files(folder):
    return sorted(path.name for path in folder.glob("*"))


def column(path, name):
    return [row[name] for row in csv_rows(path.read_text())]


def test_a_day_is_written_once_when_it_has_settled(world, daily, root):
    used(world.customer("globex"), at(1, 2), user="stranger")
    write_due_exports(at(1, 3) + timedelta(minutes=59))
    assert files(root) == []
    write_due_exports(at(1, 3, 1))
    file = root / "daily/daily-2024-01-02.csv"
    assert column(file, "user") == ["ann@acme.example"]
    assert file.read_text().startswith("\N{BYTE ORDER MARK}tenant,")
    file.unlink()  # as whoever collects the files might
    write_due_exports(at(1, 3, 2))
    daily.refresh_from_db()
    assert (files(root / "daily"), daily.last_file) == ([], "daily/daily-2024-01-02.csv")


def test_a_paused_schedule_catches_up_and_can_be_set_back(world, acme, daily, root):
    change_schedule(world.staff, daily, paused=True)
    write_due_exports(at(1, 5, 1))
    assert files(root) == []
    change_schedule(world.staff, daily, paused=False)
    write_due_exports(at(1, 5, 1))
    assert files(root / "daily") == [f"daily-2024-01-0{day}.csv" for day in (2, 3, 4)]
    used(acme, at(1, 3, 9), user="late")
    change_schedule(world.staff, daily, next_day=date(2024, 1, 3))
    write_due_exports(at(1, 5, 1))
    assert column(root / "daily/daily-2024-01-03.csv", "user") == ["bob@acme.example", "late"]


def test_days_are_those_of_the_billing_zone(world, acme, daily, root, settings):
    settings.BILLING_ZONE = ZoneInfo("Europe/Berlin")
    change_schedule(world.staff, daily, next_day=date(2024, 3, 31))
    used(acme, at(3, 30), 72)
    write_due_exports(at(3, 31, 23))
    assert column(root / "daily/daily-2024-03-31.csv", "quantity") == [str(23 * 3600)]


def test_a_months_focus_file_is_written_again_when_its_invoice_is_issued(world, acme, root, unscoped):
    add_schedule(world.staff, "finops", "month", format="focus", next_day=date(2024, 1, 20))
    file = root / "finops/finops-2024-01.csv"
    write_due_exports(at(2, 2))
    assert set(column(file, "InvoiceId")) == {""}
    invoice = invoice_for(world, acme, JANUARY)
    write_due_exports(at(2, 3))
    assert set(column(file, "InvoiceId")) == {invoice.number}
    file.unlink()
    write_due_exports(at(2, 4))
    assert not file.exists()


@pytest.mark.parametrize("obstacle", ["file", "link"])
def test_a_failure_is_shown_and_mailed_once_and_holds_up_no_other(world, daily, root, obstacle):
    add_schedule(world.staff, "other", "day", format="jsonl", next_day=date(2024, 1, 3))
    (root / "elsewhere").mkdir()
    if obstacle == "file":
        (root / "daily").touch()
    else:
        (root / "daily").symlink_to(root / "elsewhere")
    for hour in (1, 2):
        write_due_exports(at(1, 4, hour))
    daily.refresh_from_db()
    assert (daily.state, daily.failing_since, str(root) in daily.error) == ("failing", at(1, 4, 1), True)
    assert Letter.objects.get(subject__contains="daily is failing").recipients == ["staff@operator.example"]
    assert (files(root / "elsewhere"), files(root / "other")) == ([], ["other-2024-01-03.jsonl"])
    (root / "daily").unlink()
    write_due_exports(at(1, 4, 3))
    daily.refresh_from_db()
    assert (daily.state, daily.failing_since, len(files(root / "daily"))) == ("active", None, 2)


def cut_short(monkeypatch, stop):
    put_file = exports.put_file

    def halfway(pieces):
        yield next(pieces)
        yield next(pieces) * 1000  # more than a buffer holds
        stop()

    monkeypatch.setattr(
        exports, "put_file", lambda folder, name, pieces: put_file(folder, name, halfway(pieces))
    )


def test_a_full_disk_leaves_no_partial_file(committed, daily, root, monkeypatch):
    def fill():
        raise OSError(28, "No space left on device")

    cut_short(monkeypatch, fill)
    write_due_exports(at(1, 3, 1))
    daily.refresh_from_db()
    assert (files(root / "daily"), "No space" in daily.error, daily.next_day.day) == ([], True, 2)


def test_a_killed_worker_leaves_no_partial_export_and_the_next_writes_it(committed, daily, root, monkeypatch):
    connections.close_all()
    if not (child := os.fork()):
        try:
            cut_short(monkeypatch, lambda: os.kill(os.getpid(), signal.SIGKILL))
            write_due_exports(at(1, 3, 1))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert files(root / "daily") == [".partial"]

    def written():
        write_due_exports(at(1, 3, 1))
        return files(root / "daily") == ["daily-2024-01-02.csv"]

    until(written, "the dead worker's lock to go")
    assert column(root / "daily/daily-2024-01-02.csv", "user") == ["ann@acme.example"]


def test_staff_keep_schedules_through_the_api(world, acme, root):
    staff, wanted = world.api(world.staff), {"name": "finance", "every": "month", "tenant": "acme"}
    assert world.api(acme.owner).post(SCHEDULES, wanted).status_code == 403
    for wrong in ({"name": "../up"}, {"institution": "nowhere"}, {"format": "jsonl", "dialect": "excel"}):
        assert staff.post(SCHEDULES, wanted | wrong).status_code == 400
    url = f"{SCHEDULES}{staff.post(SCHEDULES, wanted).json()['id']}/"
    assert staff.post(SCHEDULES, wanted).status_code == 409
    assert staff.patch(url, {"group_by": ["institution"]}).json()["group_by"] == ["institution"]
    assert staff.patch(url, {"next_day": "2024-01-31"}).json()["next_day"] == "2024-01-01"
    with scopes_disabled():
        write_due_exports(at(2, 2))
    assert set(column(root / staff.get(url).json()["last_file"], "institution")) == {"", "north", "south"}
    assert staff.delete(url).status_code == 204
    write_exports()
    assert (staff.get(url).status_code, files(root / "finance")) == (404, ["finance-2024-01.csv"])


def test_staff_keep_schedules_in_the_admin(world, acme):
    staff, pages = visitor("localhost", world.staff.user), "/admin/billing/exportschedule/"
    form = {"name": "finance", "every": "month", "format": "csv", "group_by": ["user", "project"]}
    response = staff.post(f"{pages}add/", form)
    assert response.status_code == 302, words(response)
    with scopes_disabled():
        schedule = ExportSchedule.objects.get()
    assert (set(schedule.group_by), schedule.next_day.day) == ({"user", "project"}, 1)
    response = staff.post(f"{pages}{schedule.pk}/change/", form | {"paused": "on", "next_day": "2024-01-09"})
    assert response.status_code == 302, words(response)
    schedule.refresh_from_db()
    assert (schedule.state, schedule.next_day) == ("paused", JANUARY)


def test_a_schedule_needs_the_folder_to_be_set(world, settings, unscoped):
    settings.EXPORTS_DIR = ""
    with pytest.raises(Refused, match="Set MOORAGE_EXPORTS_DIR"):
        add_schedule(world.staff, "daily", "day")
