from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP
from django.db.models import F

from inference.actions.keys import playground_key
from inference.models import Key
from portal.safekeeping.rotation import reseal
from scheduling.models import Workload
from scheduling.secrets import workload_secret
from tenants.actions.webhooks import create_webhook
from tenants.models import User
from tenants.sealing import unseal
from tests.support.pages import finish, signed_in


def rotate(settings):
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "the new key", [settings.SECRET_KEY]


def test_stored_secrets_outlive_the_old_key(world, unscoped, settings):
    acme = world.customer("acme")
    webhook, secret = create_webhook(world.staff, acme.tenant, "https://hooks.invalid/")
    app, codes = TOTP.activate(acme.owner.user, "A" * 32).instance, RecoveryCodes.activate(acme.owner.user)
    unused, played = codes.get_unused_codes(), playground_key(acme.member, acme.project)
    rotate(settings)
    assert [reseal(world.staff, dry_run=dry).old for dry in (True, False, False)] == [3, 3, 0]

    settings.SECRET_KEY_FALLBACKS = []
    for row in (webhook, app, codes.instance):
        row.refresh_from_db()
    assert (unseal(webhook.sealed_secret), unseal(app.data["secret"])) == (secret, "A" * 32)
    assert codes.get_unused_codes() == unused
    assert playground_key(acme.member, acme.project) != played
    assert [key.revoked_at is None for key in Key.objects.order_by("pk")] == [False, True]


def test_a_secret_under_a_lost_key_is_named_and_kept(world, unscoped, settings):
    webhook, secret = create_webhook(world.staff, None, "https://hooks.invalid/")
    old, settings.SECRET_KEY = settings.SECRET_KEY, "the new key"
    assert reseal(world.staff).unreadable == [f"webhook {webhook.pk}"]
    settings.SECRET_KEY = old
    webhook.refresh_from_db()
    assert unseal(webhook.sealed_secret) == secret


def test_a_running_job_keeps_its_secret_until_the_old_key_goes(world, unscoped, settings):
    acme = world.customer("acme")
    before = acme.submit()
    secret = workload_secret(before.pk)
    rotate(settings)
    after = acme.submit()
    Workload.objects.update(kept=True)
    newer = workload_secret(after.pk)
    assert (workload_secret(before.pk), reseal(world.staff).workloads) == (secret, [before.pk])
    Workload.objects.update(kept=False)
    finish(before)
    Workload.objects.update(kept=True)
    assert reseal(world.staff).workloads == []
    settings.SECRET_KEY_FALLBACKS = []
    assert workload_secret(before.pk) != secret
    assert workload_secret(after.pk) == newer


def test_a_login_outlasts_a_new_key_but_not_a_reset(world, settings):
    acme = world.customer("acme")
    User.objects.filter(pk=acme.admin.user.pk).update(login_epoch=3)
    acme.admin.user.refresh_from_db()
    kept, ended = signed_in(acme.admin), signed_in(acme.member)
    rotate(settings)
    User.objects.filter(pk=acme.member.user.pk).update(login_epoch=F("login_epoch") + 1)
    assert [client.get("/").status_code for client in (kept, ended)] == [200, 302]
