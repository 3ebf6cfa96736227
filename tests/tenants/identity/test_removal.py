"""Hearing that someone has left, by webhook or by reconcile, and what they lose."""

import hashlib
import json
import re
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.cache import cache
from django.utils import timezone
from django_scopes import scopes_disabled
from werkzeug import Response

from inference import counters
from inference.actions.keys import create_key
from inference.reading.directory import read_grants
from portal.live import consumers
from scheduling.site.applying import apply_requests
from tenants import tasks
from tenants.access import Actor
from tenants.actions.members import remove_member, set_role
from tenants.actions.users import update_user
from tenants.errors import Conflict, Forbidden
from tenants.identity.providers import update_provider
from tenants.identity.reconciling import request_reconcile
from tenants.identity.rules import Rule, add_rule
from tenants.models import Letter, User
from tenants.models.identities import Identity, Provider
from tenants.models.ssh_keys import SshKey
from tests.support.pages import socket, visitor
from tests.support.provider import API_TOKEN, WEBHOOK_SECRET, Campus, confirm_by_mail, roles_of, who

EMAIL, GUEST = "student@acme.example", {"": "guest"}
MEMBER = GUEST | {"main": "member"}
DOCS = Path(__file__).parents[3] / "docs" / "sign-in.md"


def listed(number, *groups, active=True):
    groups_obj = [{"name": name} for name in groups]
    return {"pk": number, "uid": f"u{number}", "is_active": active, "groups_obj": groups_obj}


@scopes_disabled()
def reconcile(campus):
    Provider.objects.update(due_at=timezone.now())
    tasks.reconcile_provider(campus.provider.pk)
    campus.provider.refresh_from_db()
    return campus.provider.problem


@scopes_disabled()
def active():
    return sorted(Identity.objects.filter(state="active").values_list("subject", flat=True))


@pytest.fixture
def five(campus, world, directory, woken, unscoped):
    """u1 to u5 have signed in, and are in the project by their group."""
    update_provider(world.staff, campus.provider, api_token=API_TOKEN)
    add_rule(world.staff, campus.provider, Rule("lab", project="main"))
    for number in range(1, 6):
        campus.sign_in(f"u{number}", groups=["lab"])
    directory.users = [listed(number, "lab") for number in range(1, 7)]
    return campus


@pytest.mark.parametrize("by", ["the provider", "an owner", "staff"])
def test_someone_who_is_removed_loses_logins_sockets_tokens_and_keys(
    committed, campus, world, monkeypatch, by
):
    # No heartbeat and no tick, so each loss comes from the removal itself.
    monkeypatch.setattr(consumers, "HEARTBEAT_SECONDS", 3600)
    monkeypatch.setattr(consumers, "PAUSE_SECONDS", 0)
    acme, told = campus.customer, []
    client, idle = campus.sign_in("student"), campus.sign_in("student")
    student = Actor(User.objects.get(email=EMAIL), campus.tenant)
    with student.scope():
        set_role(acme.owner, acme.project, EMAIL, "member")
        key, secret = create_key(student, acme.project)
        SshKey.objects.create(user=student.user, tenant=campus.tenant, key="ssh-ed25519 A", fingerprint="f")
    api, digest = world.api(student), hashlib.sha256(secret.encode()).digest()
    with scopes_disabled():
        assert digest in read_grants()
    monkeypatch.setattr(counters, "_invalidate", told.append)

    with socket("/live/", client) as opened:
        opened.update()
        with world.staff.scope():
            if by == "the provider":
                assert campus.notify({"subject": "student", "active": False}).status_code == 200
            elif by == "an owner":
                remove_member(acme.owner, acme.project, EMAIL)
                remove_member(acme.owner, campus.tenant, EMAIL)
            else:
                update_user(world.staff, student.user, active=False)
        assert opened.receive() == {"type": "websocket.close", "code": consumers.NOT_A_MEMBER}
    assert (who(client), api.get("/api/v1/projects/").status_code) == (None, 401)
    with scopes_disabled():
        key.refresh_from_db()
        assert (digest in read_grants(), bool(told), bool(key.revoked_at)) == (False, True, True)
        if by != "staff":
            assert (roles_of(EMAIL), SshKey.objects.count()) == ({}, 0)
            set_role(acme.owner, acme.project, EMAIL, "member")
            assert (who(idle), api.get("/api/v1/projects/").status_code) == (None, 401)


def test_a_removal_takes_the_association_out_of_slurm(lab, directory):
    campus = Campus(lab, directory, lab.customer(agree=False))
    acme, unix_user = campus.customer, lab.driver.access.shared_user
    remove_member(lab.staff, acme.project, acme.admin.user.email)  # who has the same Unix user here
    assert who(campus.sign_in("member")) == acme.member.user.email

    def after_what_was_asked():
        apply_requests(lab.cluster, "policy")
        return lab.sacctmgr(
            "show", "association", "cluster=lab", f"user={unix_user}", "format=Account"
        ).split()

    assert acme.account in after_what_was_asked()
    campus.notify({"subject": "member", "active": False})
    assert acme.account not in after_what_was_asked()


def test_a_webhook_must_be_signed_fresh_and_new(campus, world, directory, unscoped):
    other = Campus(world, directory, world.customer("other"), webhook_secret="another tenant's long secret")
    add_rule(world.staff, campus.provider, Rule("lab", project="main"))
    campus.sign_in("student")
    gone = {"subject": "student", "active": False}
    unsigned = visitor(campus.customer.host).post(f"{campus.path}webhook/", gone, "application/json")
    assert unsigned.json()["error"]["code"] == "not_authenticated"
    for wrong in [
        {"secret": "another tenant's long secret"},
        {"age": 400},
        {"age": -400},
        {"host": "other.localhost"},
    ]:
        assert campus.notify(gone, **wrong).status_code == 401, wrong
    assert other.notify(gone, "another tenant's long secret").status_code == 200
    for odd in [[], {}, {"subject": 7}, {"subject": "a\0"}, gone | {"active": "no"}, gone | {"actve": False}]:
        assert campus.notify(odd).status_code == 400, odd
    assert campus.notify({"subject": "x" * 1_000_000}).status_code == 400
    assert campus.notify({"authentik_user": 1}).status_code == 409
    assert roles_of(EMAIL) == GUEST

    campus.notify({"subject": "student", "claims": {"groups": ["lab"]}})
    campus.notify({"subject": "student", "claims": {"groups": []}}, age=60)  # overtaken on its way
    assert roles_of(EMAIL) == MEMBER
    half_way, callback = campus.begin("student")
    assert campus.notify(gone, name="once", age=60).json() == {"repeated": False}
    assert half_way.get(callback).status_code == 403
    campus.notify({"subject": "student", "claims": {"groups": ["lab"]}})
    assert roles_of(EMAIL) == {}

    client = campus.sign_in("student")
    cache.clear()
    assert campus.notify(gone, name="once").json() == {"repeated": True}
    assert who(client) == EMAIL
    update_provider(world.staff, campus.provider, webhook_secret="")
    assert campus.notify(gone, "").status_code == 401


def test_leaving_one_of_two_providers_takes_only_what_that_one_gave(campus, world, directory, unscoped):
    second = Campus(world, directory, campus.customer, "second")
    add_rule(world.staff, campus.provider, Rule("lab", project="main"))
    first = campus.sign_in("student", groups=["lab"])
    confirm_by_mail(kept := second.sign_in("student"))
    campus.notify({"subject": "student", "active": False})
    assert (who(first), who(kept), roles_of(EMAIL)) == (None, EMAIL, GUEST)


def test_a_reconcile_follows_groups_deactivation_and_deletion(five, directory, woken):
    tasks.sweep_providers()
    assert woken == [(five.provider.pk,)]
    no_groups_sent = listed(4) | {"groups_obj": None}
    directory.users = [listed(1), listed(2, "lab", active=False), no_groups_sent, listed(5, "lab"), listed(6)]
    assert reconcile(five) == ""
    assert [roles_of(f"u{n}@acme.example") for n in range(1, 6)] == [GUEST, {}, {}, MEMBER, MEMBER]
    tasks.sweep_providers()
    assert len(woken) == 1

    Identity.objects.filter(subject="u5").update(heard_at=timezone.now() + timedelta(minutes=1))
    directory.users[3] = listed(5, active=False)
    reconcile(five)
    assert "u5" in active()  # what a sign-in said during the reading is newer


def test_an_empty_partial_or_failed_reply_removes_nobody(five, directory, world):
    everyone, directory.users = active(), [listed(n, active=n > 1) for n in range(1, 5)]
    for tamper in [
        lambda number, page: page | {"results": []},
        lambda number, page: page if number == 1 else Response(status=502),
        lambda number, page: page if number == 1 else Response("<html>Sign in</html>"),
        lambda number, page: page if number == 1 else page | {"results": directory.users[:2]},
        lambda number, page: page | {"pagination": page["pagination"] | {"next": 0}},
        lambda number, page: page | {"results": [{"pk": user["pk"]} for user in page["results"]]},
        lambda number, page: {"results": page["results"]},
    ]:
        directory.tamper_with_page = tamper
        assert reconcile(five).startswith("Nobody was removed.")
        assert (active(), roles_of("u2@acme.example")) == (everyone, MEMBER)

    # The token may see only some users, so the list looks whole.
    directory.tamper_with_page, directory.users = lambda number, page: page, [listed(1, "lab"), listed(9)]
    with pytest.raises(Conflict):
        request_reconcile(world.staff, five.provider, remove_missing=True)
    for _ in range(2):
        assert "doesn't list 4 of 5" in reconcile(five)
    assert (active(), Letter.objects.get().recipients) == (everyone, [world.staff.user.email])
    with pytest.raises(Forbidden):
        request_reconcile(five.customer.owner, five.provider, remove_missing=True)
    request_reconcile(world.staff, five.provider, remove_missing=True)
    assert (reconcile(five), active()) == ("", ["u1"])
    directory.users = [listed(9)]
    assert ("doesn't list 1 of 1" in reconcile(five), active()) == (True, ["u1"])


def test_authentiks_own_webhook_as_the_docs_set_it_up(
    five, directory, woken, django_capture_on_commit_callbacks
):
    def send(model, number):
        """As Authentik does: each mapping is a function's body, and json.dumps makes what is sent."""
        event = SimpleNamespace(context={"model": {"model_name": model, "pk": number}})
        request = SimpleNamespace(
            context={"notification": SimpleNamespace(pk=f"n-{model}{number}", event=event)}
        )
        results = []
        for mapping in re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL):
            names = {"request": request}
            body = mapping.replace("WEBHOOK_SECRET", WEBHOOK_SECRET).replace("\n", "\n    ")
            exec(f"def mapping():\n    {body}", names)
            results.append(names["mapping"]())
        with django_capture_on_commit_callbacks(execute=True):
            answer = visitor(five.customer.host).post(
                f"{five.path}webhook/", json.dumps(results[0]), "application/json", headers=results[1]
            )
        assert answer.status_code == 200, answer.text
        directory.asked.clear()
        tasks.reconcile_provider(*woken.pop())

    reconcile(five)
    directory.users[0]["is_active"] = False
    send("user", 1)
    assert (roles_of("u1@acme.example"), directory.asked) == ({}, ["/api/v3/core/users/1/"])
    del directory.users[1]
    send("user", 2)
    assert roles_of("u2@acme.example") == {}
    directory.users[1] = listed(3)
    send("group", "0b5d")
    assert roles_of("u3@acme.example") == GUEST
