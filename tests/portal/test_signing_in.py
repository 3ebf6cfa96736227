"""Invitations, second factors, limits on attempts, and `moorage login`."""

import json
import os
import re
import stat
import subprocess
import sys
import time
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from allauth.mfa.models import Authenticator
from allauth.mfa.totp.internal.auth import format_hotp_value, hotp_value
from django.core.management import call_command
from django.utils import timezone
from django_scopes import scopes_disabled

from tenants.actions.invitations import invite
from tenants.actions.members import remove_member
from tenants.models import AuditEntry, Letter, User
from tenants.models.invitations import Invitation
from tests.support.pages import signed_in, socket, visitor, words
from tests.support.portal import running_portal
from tests.support.sandbox import run_moorage

PASSWORD = "a long enough password"
CHOSEN = {"name": "Night Shift", "password1": PASSWORD, "password2": PASSWORD}


@pytest.fixture
def acme(world):
    return world.customer("acme")


@scopes_disabled()
def letters():
    return list(Letter.objects.all())


def sign_in(host, user):
    user.set_password(PASSWORD)
    user.save()
    client = visitor(host)
    return client, client.post("/accounts/login/", {"login": user.email, "password": PASSWORD}, follow=True)


def code_of(secret, steps=0):
    return format_hotp_value(hotp_value(secret, int(time.time()) // 30 + steps))


def test_an_invitation_signs_someone_new_in_once(acme, world):
    admin, added = signed_in(acme.admin), {"email": "New@acme.example", "role": "member"}
    admin.post("/projects/main/members/", added)
    assert "only minutes ago" in words(
        admin.post("/projects/main/members/", added | {"again": 1}, follow=True)
    )
    (letter,) = letters()
    assert "admin@acme.example gave you the member role in Main" in letter.body
    link, client = urlsplit(letter.link).path, visitor(acme.host)

    assert visitor(world.customer("other").host).get(link).status_code == 404
    assert "new@acme.example" in words(client.get(link))
    assert "too short" in words(client.post(link, {"password1": "short", "password2": "short"}))
    assert "differ" in words(client.post(link, CHOSEN | {"password2": "another"}))
    assert "Dashboard" in words(client.post(link, CHOSEN, follow=True))
    assert User.objects.get(email="new@acme.example").name == "Night Shift"
    assert "no longer works" in words(visitor(acme.host).post(link, CHOSEN))


def test_an_invitation_ends_with_its_time_or_its_role_and_never_replaces_a_password(acme, unscoped):
    for name in ("late", "gone"):
        invite(acme.owner, acme.project, f"{name}@acme.example", "viewer")
    Invitation.objects.filter(user__email="late@acme.example").update(
        created_at=timezone.now() - timedelta(15)
    )
    remove_member(acme.owner, acme.project, "gone@acme.example")
    assert [visitor(acme.host).get(urlsplit(one.link).path).status_code for one in letters()] == [404, 404]

    sign_in(acme.host, acme.billing.user)
    invite(acme.owner, acme.project, "billing@acme.example", "viewer")
    assert (letters()[-1].subject, letters()[-1].link) == ("You were added to Main", "http://acme.localhost/")


def test_wrong_passwords_are_limited(acme):
    sign_in(acme.host, acme.member.user)
    client, who = visitor(acme.host), {"login": "member@acme.example"}
    for _ in range(5):
        assert "not correct" in words(client.post("/accounts/login/", who | {"password": "a guess"}))
    assert "Too many failed" in words(client.post("/accounts/login/", who | {"password": PASSWORD}))


def test_staff_get_nowhere_without_a_second_factor(committed, world, settings):
    staff = world.staff.user
    before, _ = sign_in("localhost", staff)
    settings.STAFF_MFA = True
    client = visitor("localhost")
    page = client.post("/accounts/login/", {"login": staff.email, "password": PASSWORD}, follow=True)
    for path in ("/admin/", "/admin/find/?q=a", "/accounts/command/"):
        assert client.get(path).url.startswith("/accounts/2fa/totp/activate/")
    with socket("/admin/live/", client) as opened:
        assert not opened.accepted

    if "Confirm that it's you" in words(page):
        page = client.post(
            "/accounts/reauthenticate/?next=/accounts/2fa/totp/activate/", {"password": PASSWORD}, follow=True
        )
    secret = page.context["form"].secret
    page = client.post("/accounts/2fa/totp/activate/", {"code": code_of(secret)}, follow=True)
    spare = page.context["unused_codes"][0]
    assert client.get("/admin/").status_code == 200
    assert secret not in str(list(Authenticator.objects.values_list("data")))
    assert "cannot deactivate" in words(client.post("/accounts/2fa/totp/deactivate/"))
    for path in ("/admin/", "/accounts/2fa/recovery-codes/"):
        assert before.get(path).url.startswith("/accounts/2fa/reauthenticate/")

    for code in (code_of(secret, 1), spare):
        client, page = sign_in("localhost", staff)
        assert client.get("/admin/").status_code == 302
        assert "Incorrect" in words(client.post("/accounts/2fa/authenticate/", {"code": "00000000"}))
        assert "Overview" in words(client.post("/accounts/2fa/authenticate/", {"code": code}, follow=True))

    call_command("reset_mfa", staff.email)
    assert not Authenticator.objects.exists()
    assert client.get("/admin/", follow=True).request["PATH_INFO"] == "/accounts/login/"
    with scopes_disabled():
        assert AuditEntry.objects.filter(action="user.reset_mfa").exists()


def test_the_first_member_of_staff_is_made_as_the_manual_says_and_signs_in(db, monkeypatch):
    monkeypatch.setenv("DJANGO_SUPERUSER_PASSWORD", PASSWORD)
    call_command("createsuperuser", interactive=False, email="First@Operator.example", verbosity=0)
    client = visitor("localhost")
    client.post("/accounts/login/", {"login": "First@Operator.example", "password": PASSWORD})
    assert "Overview" in words(client.get("/admin/"))


def test_a_session_works_only_for_the_tenant_where_it_began(acme, world, unscoped):
    other = world.customer("other")
    invite(other.owner, other.project, "member@acme.example", "admin")
    client, _ = sign_in(acme.host, acme.member.user)
    assert client.get("/").status_code == 200
    assert client.get("/", headers={"Host": other.host}).url.startswith("/accounts/login/")


def test_a_command_gets_a_token_only_with_its_own_secret_and_a_yes(acme, world):
    nobody, member = visitor(acme.host), signed_in(acme.member)

    def call(path, **body):
        return nobody.post(f"/api/v1/logins/{path}", body, content_type="application/json")

    begun = call("", machine="laptop").json()
    page = f"/accounts/command/?code={begun['code'].lower()}"
    assert nobody.post(page, {"allow": ""}).url.startswith("/accounts/login/")
    assert signed_in(world.customer("other").owner).post(page, {"allow": ""}).status_code == 400
    assert "laptop" in words(member.get(page))
    assert call("token/", secret=begun["secret"]).status_code == 204
    member.post(page, {"allow": ""})
    assert call("token/", secret=f"{begun['code']}.guess").status_code == 404
    assert call("token/", secret=begun["secret"]).json()["user"] == "member@acme.example"
    assert call("token/", secret=begun["secret"]).status_code == 404

    begun = call("", machine="a stranger's").json()
    member.post(f"/accounts/command/?code={begun['code']}", {"refuse": ""})
    assert call("token/", secret=begun["secret"]).status_code == 403


def test_the_command_signs_in_works_and_signs_out(committed, acme, tmp_path):
    env = {"XDG_CONFIG_HOME": str(tmp_path), "MOORAGE_URL": "", "MOORAGE_TOKEN": ""}
    with running_portal() as port:
        command = [
            sys.executable,
            "-m",
            "portal.cli",
            "login",
            f"http://{acme.host}:{port}",
            "--no-browser",
            "--json",
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | env, text=True, **pipes) as login:
            try:
                path = re.search(r"/accounts/\S+", login.stderr.readline())[0]
                signed_in(acme.member).post(path, {"allow": ""})
                assert json.loads(login.communicate(timeout=60)[0])["tenant"] == "acme"
            finally:
                login.kill()
        saved = tmp_path / "moorage" / "login.json"
        assert stat.S_IMODE(saved.stat().st_mode) == 0o600
        assert "Main" in run_moorage("project", "list", env=env).stdout
        elsewhere = run_moorage("project", "list", env=env | {"MOORAGE_URL": f"http://localhost:{port}"})
        assert "moorage login" in elsewhere.stderr

        listed = tmp_path / "list.csv"
        listed.write_text("Email\na@x.example\n")
        assert "Only an admin" in run_moorage("member", "import", listed, "--project", "main", env=env).stderr

        token = json.loads(saved.read_text())["token"]
        assert run_moorage("logout", env=env).stdout == "Signed out.\n"
    assert not saved.exists()
    assert (
        visitor(acme.host).get("/api/v1/projects/", headers={"Authorization": f"Bearer {token}"}).status_code
        == 401
    )
