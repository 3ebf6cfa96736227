"""Each change that the admin offers. tests/portal/test_admin.py has what holds for all of its pages."""

import json

import pytest
from django.utils import timezone

from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from inference.actions.services import create_service
from inference.models import BudgetOverride, Call, Endpoint, Key, TokenBudget
from inference.reading.budgets import windows_of
from tenants.admin.cells import list_url, page_url
from tenants.models import AuditEntry
from tests.support.calls import book_call
from tests.support.configs import LLAMA_405B, SMOLLM2
from tests.support.moves import join_up
from tests.support.pages import visitor, words

URL = "http://127.0.0.1:9/v1"


@pytest.fixture
def acme(world, unscoped):
    return world.customer("acme")


@pytest.fixture
def staff(world):
    return visitor("localhost", world.staff.user)


def save(staff, url, /, **edits):
    """Send the page's form as a browser would, with these fields edited."""
    form = staff.get(url).context["adminform"].form
    values = {field.name: field.value() for field in form} | edits | {"_continue": 1}
    return staff.post(url, {name: v for name, v in values.items() if v is not None and v is not False})


def test_a_model_is_registered_shared_pinned_and_retired(staff, acme):
    add = f"{list_url(Endpoint)}add/"
    weights = {"name": "chat", "source": "org/chat", "arguments": "--seed\r\n7\r\n"}
    assert "fits no GPUs" in words(save(staff, add, **weights, config=json.dumps(LLAMA_405B)))
    assert "Choose one" in words(save(staff, add, **weights, public=True, tenants=[acme.tenant.pk]))
    save(staff, add, **weights, config=json.dumps(SMOLLM2), tenants=[acme.tenant.pk])
    save(staff, add, name="outside", url=URL, public=True, output_cost="3")
    chat, outside = Endpoint.objects.all()
    assert (chat.arguments, chat.public, list(chat.tenants.all())) == (["--seed", "7"], False, [acme.tenant])
    assert (outside.public, outside.concurrency, outside.output_cost) == (True, 256, 3)
    assert "KV cache" in words(staff.get(page_url(chat)))

    entries = AuditEntry.objects.count()
    assert [save(staff, page_url(model)).status_code for model in (chat, outside)] == [302, 302]
    assert AuditEntry.objects.count() == entries
    save(staff, page_url(chat), tenants=[], project=acme.project.pk, serving="always-on", arguments="")
    save(staff, page_url(outside), public=False)
    chat, outside = Endpoint.objects.all()
    assert (chat.tenant, chat.min_replicas, chat.arguments, outside.public) == (acme.tenant, 1, [], False)

    staff.post(f"{list_url(Endpoint)}{chat.pk}/retire/")
    assert list(staff.get(list_url(Endpoint, standing="retired")).context["cl"].result_list) == [chat]
    assert (staff.get(page_url(chat)).status_code, staff.post(page_url(chat)).status_code) == (200, 403)


def test_staff_scale_a_tenants_own_endpoints_but_neither_see_nor_choose_what_they_run(staff, acme):
    model = create_model(acme.admin, "own", project=acme.project, source="org/own", config=SMOLLM2)
    secrets = {"command": "serve hunter2", "environment": {"PASSWORD": "hunter2"}}
    for endpoint in (model, create_service(acme.admin, acme.project, "agent", **secrets)):
        assert "hunter2" not in staff.get(page_url(endpoint)).text
        assert save(staff, page_url(endpoint), max_replicas=3, image="other", public=True).status_code == 302
    assert list(Endpoint.objects.values_list("max_replicas", "image", "public")) == [(3, "", False)] * 2


def test_the_overview_names_failing_models_that_are_staffs_to_mend(world, staff, acme):
    create_model(world.staff, "shared", source="org/shared")
    create_model(acme.admin, "own", project=acme.project, source="org/own")
    Endpoint.objects.update(state="failing", reason="It did not start.", failure="Out of memory.")
    panels = {panel["title"]: panel["rows"] for panel in staff.get("/admin/").context["panels"]}
    (row,) = panels["Needs attention"]
    assert ("Model shared" in row[0], row[1]) == (True, "Out of memory.")


def test_a_budget_is_set_changed_and_overridden_and_a_key_is_revoked(world, staff, acme):
    add, fields = f"{list_url(TokenBudget)}add/", {"project": acme.project.pk, "per": "day"}
    assert "Give a cap" in words(save(staff, add, **fields))
    page = save(staff, add, **fields, units=100).url
    assert "already such a budget" in words(save(staff, add, **fields, units=5))
    key, _ = create_key(acme.member, acme.project)
    call = book_call(key, create_model(world.staff, "open", url=URL))
    page = save(staff, page, units=40).url
    staff.post(page.replace("change/", "override/"), {"units": 500, "reason": "A launch"})
    save(staff, f"{list_url(BudgetOverride)}add/", **fields | {"per": "week"}, units=900, reason="A trial")

    day, week = windows_of([acme.project], timezone.now())[acme.project.pk]
    assert (day.budget, day.cap, day.next_budget, week.cap) == (100, 500, 40, 900)
    assert "staff@operator.example A launch" in words(staff.get(page))
    assert words(staff.get(list_url(TokenBudget))).count("acme/main Day 500, by an override 15 40") == 1

    calls = list_url(Call, project__id__exact=acme.project.pk, key__id__exact=key.pk)
    assert calls.replace("&", "&amp;") in staff.get(page_url(key)).text
    world.customer("quiet")
    for url, expected in (
        (calls, [call]),
        (list_url(Call, tenant="acme"), [call]),
        (list_url(Call, tenant="quiet"), []),
    ):
        assert [row.pk for row in staff.get(url).context["cl"].result_list] == expected
    staff.post(f"{list_url(Key)}{key.pk}/revoke/")
    assert Key.objects.get().state == "revoked"


def test_staff_make_a_service_stateful_only_if_it_has_a_volume(staff, acme):
    join_up()
    bare = create_service(acme.admin, acme.project, "bare", command="serve")
    kept = create_service(
        acme.admin, acme.project, "kept", command="serve", volumes=["shared"], max_replicas=3
    )
    assert "needs a volume" in words(save(staff, page_url(bare), stateful=True))
    save(staff, page_url(kept), stateful=True)
    kept.refresh_from_db()
    assert (kept.stateful, kept.max_replicas, kept.state_folder[:13]) == (True, 1, "/shared/state")
