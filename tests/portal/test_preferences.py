"""Time zones, and the page and the API that set someone's preferences."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone
from django_scopes import scopes_disabled

from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from inference.models import Spending
from portal.pages.moments import MomentField
from portal.pages.periods import Period
from portal.pages.serving.spending import token_use
from portal.templatetags.figures import stamp
from scheduling.models import Reservation, Workload
from tenants.models import User
from tests.support.pages import body, record_usage, signed_in, words


@pytest.fixture
def acme(world):
    return world.customer("acme")


def test_times_follow_the_users_zone_then_the_browsers_and_billing_stays_in_utc(acme, world):
    workload, late = acme.submit(), datetime(2024, 1, 31, 23, 30, tzinfo=UTC)
    with scopes_disabled():
        Workload.objects.update(created_at=late)
    record_usage(acme.project, 3600, late, late + timedelta(minutes=10))
    client, url = signed_in(acme.member), f"/workloads/{workload}/"
    for cookie, shown in {
        "Asia/Calcutta": "1 Feb 2024, 05:00:00 IST",
        "Asia/Dubai": "1 Feb 2024, 03:30:00 UTC+04",
        "../../etc/passwd": "31 Jan 2024, 23:30:00 UTC",
        "Europe": "31 Jan 2024, 23:30:00 UTC",
    }.items():
        client.cookies["zone"] = cookie
        assert f"Submitted {shown}" in words(client.get(url))

    client.cookies["zone"] = "Asia/Dubai"
    assert client.post("/preferences/", {"time_zone": "Europe/Oslo", "theme": "dark"}).status_code == 302
    assert "1 Feb 2024, 00:30:00 CET" in words(client.get(url, headers={"HX-Request": "true"}))
    usage = body(client.get("/usage/?first=2024-01-01&last=2024-01-31"))
    for text in ('title="31 Jan: 1.00 GPU-hours"', "1 Feb 2024, 00:30 CET", 'data-theme="dark"'):
        assert text in usage
    api = client.get(f"/api/v1{url}", headers={"Authorization": f"Bearer {world.token(acme.member)}"})
    assert api.json()["created_at"] == "2024-01-31T23:30:00Z"


def test_a_typed_time_is_read_in_the_viewers_zone_across_clock_changes():
    field = MomentField(label="Starts")
    with timezone.override("Europe/Oslo"):
        assert str(field.label) == "Starts (Europe/Oslo)"
        assert field.clean("2031-07-01T12:00") == datetime(2031, 7, 1, 10, tzinfo=UTC)
        assert stamp(field.clean("2031-10-26T02:30")) == "26 Oct 2031, 02:30:00 CEST"
        with pytest.raises(ValidationError, match="Clocks in Europe/Oslo skip 02:30"):
            field.clean("2031-03-30T02:30")
        for bad in ("0001-01-01T00:00", "9999-12-31T23:59", "2031-02-30T12:00", "soon"):
            with pytest.raises(ValidationError):
                field.clean(bad)
    skips_midnight = Period(date(2024, 9, 8), date(2024, 9, 8), ZoneInfo("America/Santiago"))
    assert skips_midnight.end - skips_midnight.start == timedelta(hours=23)


def test_the_calendar_and_the_forms_use_the_zone_that_their_page_named(acme):
    client, tokyo = signed_in(acme.admin), ZoneInfo("Asia/Tokyo")
    client.cookies["zone"] = tokyo.key
    day = timezone.localdate(timezone=tokyo) + timedelta(days=3)
    page = body(client.get("/reservations/", {"day": day, "cluster": "hq", "gpu_model": "h100"}))
    for text in ("Starts (Asia/Tokyo)", f'value="{day}T00:00"', 'name="starts_zone" value="Asia/Tokyo"'):
        assert text in page

    client.cookies["zone"] = "America/Lima"  # another tab has changed it
    times = {
        "starts": f"{day}T00:00",
        "ends": f"{day}T09:00",
        "starts_zone": tokyo.key,
        "ends_zone": tokyo.key,
    }
    client.post("/reservations/", {"project": "main", "gpu_model": "h100", "gpus": 8, **times})
    job = {"project": "main", "source": "command", "command": "true", "deadline": "2080-03-01T12:00"}
    client.post("/workloads/new/", job)
    with scopes_disabled():
        assert Reservation.objects.get().ends == datetime(day.year, day.month, day.day, tzinfo=UTC)
        assert Workload.objects.get().deadline == datetime(2080, 3, 1, 17, tzinfo=UTC)


def test_a_models_chart_has_the_viewers_days(acme, unscoped):
    model = create_model(acme.admin, "own", project=acme.project, source="some/weights")
    key = {"project": acme.project, "endpoint": model, "hour": datetime(2024, 1, 1, 20, tzinfo=UTC)}
    sums = dict.fromkeys(("calls", "input_tokens", "output_tokens", "milliunits"), 1)
    Spending.objects.create(**key, key=create_key(acme.admin, acme.project)[0], **sums)
    for zone, day in ((UTC, 1), (ZoneInfo("Asia/Calcutta"), 2)):
        use = token_use(Spending.objects.all(), Period.ending(date(2024, 1, 3), 3, zone))
        assert list(use.days) == [date(2024, 1, day)]


def test_preferences_are_set_by_the_page_and_the_api_and_a_bad_one_changes_nothing(acme, world):
    api, client = world.api(acme.viewer), signed_in(acme.viewer)
    chosen = {"name": "<b>Viewer", "time_zone": "Europe/Oslo", "theme": "light"}
    assert api.patch("/api/v1/me/", chosen).json().items() >= (chosen | {"tenant": "acme"}).items()
    assert api.patch("/api/v1/me/", {"theme": ""}).json()["time_zone"] == "Europe/Oslo"
    for bad in (
        {"time_zone": "Mars/Base"},
        {"theme": "pink"},
        {"language": "nb"},
        {"email": "x@acme.example"},
    ):
        assert api.patch("/api/v1/me/", {"name": "Changed", **bad}).status_code == 400
    refused = client.post("/preferences/", {"name": "Changed", "time_zone": "Mars/Base"})
    assert (refused.status_code, "no time zone “Mars/Base”" in words(refused)) == (400, True)
    assert api.get("/api/v1/me/").json()["name"] == "<b>Viewer"
    page = body(client.get("/preferences/"))
    assert "<b>Viewer" not in page
    assert 'name="language"' not in page
    assert world.api(world.staff).get("/api/v1/me/").json()["tenant"] is None
    assert User.objects.exclude(time_zone="").count() == 1
