"""Searching, sorting, filtering and paging."""

import re
from datetime import timedelta
from html import unescape
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from django.utils import timezone
from django_scopes import scopes_disabled

from inference.actions.endpoints import create_model
from inference.models import Endpoint
from portal.pages import listing as lists
from portal.pages.listing import Filter, Sort, listing
from tenants.actions.members import set_role
from tenants.models import User
from tests.support.pages import body, record_usage, signed_in, visitor, words
from tests.support.scene import Scene

LISTS = (
    *("workloads", "projects", "projects/coveted", "usage", "reservations", "quotas", "models"),
    *("hosted-services", "keys", "budgets", "tokens", "requests", "ssh-keys", "people", "files"),
)
HTMX = {"HX-Request": "true"}


@pytest.mark.parametrize("shape", [lambda rows: rows, list], ids=["queryset", "sequence"])
def test_a_list_is_narrowed_ordered_and_cut_the_same_whatever_its_shape(db, rf, shape):
    User.objects.bulk_create(
        User(email=f"p{n}@{'ab'[n % 2]}.example", name=f"Name {n % 3}", is_active=n < 5) for n in range(7)
    )

    def show(query):
        return listing(
            rf.get(f"/?{query}"),
            shape(User.objects.order_by("email")),
            search=["email", "name"],
            filters=[Filter("active", "Active", "Any", [(True, "Yes"), (False, "No")], "is_active")],
            sorts=[Sort("name", "Name")],
            size=3,
        )

    def found(query):
        return "".join(user.email[1] for user in show(query))

    assert [found(f"sort=-name&page={n}") for n in (1, 2, 3)] == ["251", "403", "6"]
    assert found("q=@A+nAmE") == "024"
    assert found("q=@a&active=False") == "6"
    assert found("q=%25") == found("q=_") == ""
    assert found("page=99") == found(f"page={'9' * 5000}") == "6"
    assert {found(f"page={bad}") for bad in ("0", "-1", "x", "1.5", "²")} == {"012"}
    middle = show("first=kept&q=p&page=2")
    assert (middle.previous, middle.next) == ("?first=kept&q=p&page=1", "?first=kept&q=p&page=3")
    assert (middle.cleared, middle.kept) == ("?first=kept", [("first", "kept")])


def test_a_long_table_is_counted_only_a_little_way_ahead(db, rf, monkeypatch, django_assert_num_queries):
    monkeypatch.setattr(lists, "COUNTED_AHEAD", 4)
    User.objects.bulk_create(User(email=f"p{n}@a.example") for n in range(9))
    with django_assert_num_queries(2) as queries:
        first = listing(rf.get("/"), User.objects.all(), size=2)
    assert "LIMIT 5" in queries[0]["sql"]
    assert (first.total, first.more, first.next) == (4, True, "?page=2")
    last = listing(rf.get("/?page=5"), User.objects.all(), size=2)
    assert (last.first, last.last, last.total, last.more, last.next) == (9, 9, 9, False, "")


def test_rows_without_a_value_sort_last(rf):
    rows = [SimpleNamespace(size=size) for size in (None, 2, None, 1)]
    shown = listing(rf.get("/?sort=size"), rows, sorts=[Sort("size", "Size")])
    assert [row.size for row in shown] == [1, 2, None, None]


def test_every_list_takes_each_sort_and_filter_that_it_offers_and_refuses_others(world):
    client = signed_in(Scene(world).victim.owner)
    for path in (f"/{name}/" for name in LISTS):
        html = body(client.get(path))
        (tools,) = re.findall(r'<form class="tools.*?</form>', html, re.S)
        assert "Nothing matches" not in html
        assert "Nothing matches" in words(client.get(path, {"q": "absent"})), path
        for name, options in re.findall(r'<select name="(\w+)"(.*?)</select>', tools, re.S):
            values = re.findall(r'value="([^"-][^"]*)"', options)
            for value in values if name == "sort" else values[:2]:
                response = client.get(path, {name: unescape(value), "q": "i"}, headers=HTMX)
                assert response.status_code == 200, (path, name, value)
        assert "can't be sorted by “pk”" in words(client.get(path, {"sort": "pk"})), path
        if "refresh from:body" in html:
            query = urlencode({"q": "i", "page": 2})
            assert f'hx-get="{path}?{query}"' in unescape(body(client.get(f"{path}?{query}")))
    for bad in ({"state": "asleep"}, {"q": "x" * 201}, {"sort": "--name"}):
        assert client.get("/workloads/", bad).status_code == 400


def test_runs_are_sorted_and_searched_within_their_period(world):
    acme, now = world.customer("acme"), timezone.now()
    for minutes, (name, seconds) in enumerate({"wsmall": 1, "wlarge": 900, "wmiddle": 30}.items()):
        moment = now.replace(day=2, minute=minutes)
        record_usage(acme.project, seconds, moment, moment + timedelta(seconds=1), workload=name)
    client = signed_in(acme.owner)

    def runs(**query):
        return re.findall(r"w(small|middle|large)", words(client.get("/usage/", query)))

    assert runs() == ["middle", "large", "small"]
    assert runs(sort="-used") == ["large", "middle", "small"]
    assert runs(q="wsm") == ["small"]
    assert "Runs 3" in words(client.get("/usage/?q=wsm"))
    assert '<input type="hidden" name="first" value="2020-01-01">' in body(
        client.get("/usage/?first=2020-01-01&last=2090-01-01")
    )


def test_a_guest_is_led_to_ask_for_a_project_and_sees_the_rest_once_they_have_one(world):
    acme, email = world.customer("acme"), "guest@acme.example"
    with scopes_disabled():
        set_role(world.staff, acme.tenant, email, "guest")
    client = visitor(acme.host, User.objects.get(email=email))
    welcome = body(client.get("/"))
    link = re.search(r'href="([^"]+)"><svg[^>]*><use[^>]*></svg>Ask for a project', welcome)[1]
    assert client.get(link).status_code == 200
    assert "/workloads/" not in welcome
    assert "GPUs" not in welcome
    assert client.get("/", headers=HTMX).status_code == 204

    with scopes_disabled():
        set_role(world.staff, acme.project, email, "member")
    assert client.get("/", headers=HTMX).headers["HX-Refresh"] == "true"
    assert "/workloads/" in body(client.get("/"))


def test_the_catalogues_first_request_is_to_a_ready_chat_model_whatever_is_searched_for(world):
    acme = world.customer("acme")
    with scopes_disabled():
        for name, task, state in (
            ("a-embedder", "embed", "ready"),
            ("b-asleep", "generate", "unloaded"),
            ("c-awake", "generate", "ready"),
        ):
            model = create_model(acme.admin, name, project=acme.project, source="some/weights", task=task)
            Endpoint.unscoped.filter(pk=model.pk).update(state=state)
    catalogue, _, example = words(signed_in(acme.member).get("/models/?q=asleep")).partition(
        "Your first request"
    )
    assert ("b-asleep" in catalogue, "c-awake" in catalogue) == (True, False)
    assert ("b-asleep" in example, "c-awake" in example) == (False, True)
