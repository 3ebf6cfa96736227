import hashlib
from datetime import timedelta

import pytest
from django.utils import timezone

from inference.actions import keys
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key, playground_key, revoke_key, revoke_orphaned_keys, visible_keys
from inference.models import Key
from inference.runner.proof import gateway_key
from scheduling.secrets import workload_secret
from tenants.actions.members import remove_member, set_role
from tenants.actions.users import update_user
from tenants.errors import Forbidden, NotFound, Refused
from tenants.models import AuditEntry
from tests.support.pages import finish

URL = "http://127.0.0.1:9/v1"


@pytest.fixture
def acme(world, unscoped):
    return world.customer("acme")


def digest(secret):
    return hashlib.sha256(secret.encode()).hexdigest()


def test_only_a_hash_of_a_key_is_kept(acme):
    key, secret = create_key(acme.member, acme.project, days=7)
    assert (key.digest, key.hint, len(secret) > 40) == (digest(secret), secret[:8], True)
    assert secret[8:] not in str([*Key.objects.values(), *AuditEntry.objects.values()])
    assert timedelta(days=6, hours=23) < key.expires_at - timezone.now() <= timedelta(days=7)


def test_members_make_and_revoke_their_own_keys_and_managers_everyones(world, acme):
    globex = world.customer("globex")
    for actor in (acme.viewer, acme.billing, globex.owner):
        with pytest.raises(Forbidden):
            create_key(actor, acme.project)
    made = [
        create_key(actor, acme.project)[0] for actor in (acme.member, acme.admin, acme.owner, world.staff)
    ]
    seen = {acme.member: made[:1], acme.admin: made, acme.owner: made, world.staff: made}
    for actor in (*seen, acme.viewer, acme.billing, globex.owner):
        assert set(visible_keys(actor)) == set(seen.get(actor, ())), actor

    for actor in (acme.member, acme.viewer, globex.owner):
        with pytest.raises(NotFound):
            revoke_key(actor, made[1])
    for actor, key in ((acme.member, made[0]), (acme.admin, made[2]), (acme.admin, made[2])):
        revoke_key(actor, key)
    assert [key.state for key in Key.objects.order_by("id")] == ["revoked", "active", "revoked", "active"]
    assert AuditEntry.objects.filter(action="key.revoke").count() == 2


def test_bad_limits_are_refused_and_another_tenants_model_is_as_unknown_as_none(world, acme, monkeypatch):
    globex = world.customer("globex")
    create_model(globex.admin, "theirs", project=globex.project, source="org/theirs")
    create_model(world.staff, "listed", url=URL, tenants=[globex.tenant])
    create_model(world.staff, "open", url=URL)
    for name in ("theirs", "listed", "nothing"):
        with pytest.raises(Refused, match=f"^There is no model '{name}' that you can use.$"):
            create_key(acme.member, acme.project, only_models=["open", name])
    wrong = {"days": 0, "name": "x" * 101, "requests_per_minute": 0, "tokens_per_minute": 10**12}
    for field, value in wrong.items():
        with pytest.raises(Refused) as refusal:
            create_key(acme.member, acme.project, **{field: value})
        assert refusal.value.field == field

    monkeypatch.setattr(keys, "MOST_IN_A_PROJECT", 1)
    assert create_key(acme.member, acme.project, only_models=["open", "open"])[0].only_models == ["open"]
    with pytest.raises(Refused, match="at most 1 keys"):
        create_key(acme.admin, acme.project)


def test_a_key_ends_for_good_with_its_makers_role_or_its_workload(world, acme):
    set_role(world.staff, acme.project, acme.viewer.user.email, "member")
    set_role(world.staff, acme.project, acme.billing.user.email, "member")
    people = (acme.member, acme.viewer, acme.billing, acme.admin, acme.owner, world.staff)
    for actor in people:
        create_key(actor, acme.project)
    ended, running = acme.submit(acme.admin), acme.submit(acme.admin)
    for workload in (ended, running):
        key = keys.key_for_workload(workload, "evaluation")
    assert key.digest == digest(gateway_key(workload_secret(running.pk)))

    remove_member(acme.admin, acme.project, acme.member.user.email)
    set_role(acme.admin, acme.project, acme.viewer.user.email, "viewer")
    update_user(world.staff, acme.billing.user, active=False)
    finish(ended)
    revoke_orphaned_keys()
    set_role(acme.admin, acme.project, acme.member.user.email, "member")
    assert [key.usable for key in Key.objects.order_by("id")] == [False] * 3 + [True] * 3 + [False, True]


def test_the_playgrounds_key_is_one_persons_is_never_listed_and_is_replaced_once_revoked(acme):
    secret = playground_key(acme.member, acme.project)
    assert playground_key(acme.member, acme.project) == secret != playground_key(acme.admin, acme.project)
    assert (Key.objects.count(), list(visible_keys(acme.admin))) == (2, [])
    Key.objects.filter(digest=digest(secret)).update(revoked_at=timezone.now())
    assert Key.objects.get(digest=digest(playground_key(acme.member, acme.project))).usable
    with pytest.raises(Forbidden):
        playground_key(acme.viewer, acme.project)
