"""Providers in the API, the site file, the admin, the portal and the command."""

import json

import pytest
from click.testing import CliRunner
from django.db import connection
from django.test.utils import CaptureQueriesContext

from portal.cli.main import main
from portal.sitefile.applying import apply_site
from tenants.errors import Refused
from tenants.identity.secrets import secret_of
from tenants.models import AuditEntry
from tenants.models.identities import Identity, Provider
from tests.support.pages import signed_in, visitor, words
from tests.support.provider import CLIENT_SECRET, roles_of

EMAIL = "student@acme.example"
SITE = """
tenants:
  - slug: acme
    institutions: [{slug: physics}]
    providers:
      - slug: id
        kind: Keycloak
        issuer: https://id.acme.example/realms/acme
        client_id: moorage
        client_secret: hush-hush
        domains: ["@Acme.example"]
        unix: {name_claim: uid, uid_claim: uidNumber, first_uid: 20000, last_uid: 29999}
        rules:
          - {value: /lab, project: main}
          - {value: Physics, claim: ou, institution: physics}
"""


def test_staff_set_trust_owners_set_rules_and_no_secret_comes_back(campus, world, directory, unscoped):
    acme = campus.customer
    staff, owner, member = (world.api(actor) for actor in (world.staff, acme.owner, acme.member))
    new = {
        "tenant": "acme",
        "slug": "id",
        "issuer": "https://id.example",
        "client_id": "c",
        "client_secret": "hush",
    }
    assert owner.post("/api/v1/providers/", new).status_code == 403
    for wrong in [
        {"issuer": "http://id.example"},
        {"issuer": "https://user@id.example"},
        {"issuer": "https://[id"},
        {"issuer": "https://id.example/.well-known/openid-configuration"},
        {"slug": "No Slug"},
        {"scopes": "email"},
        {"domains": ["*.example"]},
        {"webhook_secret": "short"},
        {"client_secret": "hush\nhush"},
        {"api_token": "hush"},
        {"first_uid": 5000},
    ]:
        answer = staff.post("/api/v1/providers/", new | wrong)
        assert (answer.status_code, "hush" in answer.text) == (400, False), wrong
    created = staff.post("/api/v1/providers/", new).json()
    assert (created["secrets"], created["name"]) == (["client_secret"], "Acme Inc")
    assert staff.post("/api/v1/providers/", new).status_code == 409
    stored = [*Provider.objects.values(), *AuditEntry.objects.values(), owner.get("/api/v1/providers/").text]
    assert "hush" not in str(stored)
    assert "sealed" not in stored[-1]
    assert member.get("/api/v1/providers/").json()["results"] == []

    url = f"/api/v1/providers/{campus.provider.pk}/"
    campus.sign_in("student", groups=["lab"])
    for trust in [{"issuer": "https://id.example"}, {"domains": ["other.example"]}, {"first_uid": 1000}]:
        assert owner.patch(url, trust).status_code == 403
    assert owner.delete(url).status_code == 403
    assert "moved_from" in staff.patch(url, {"issuer": "https://id.example"}).json()["error"]["message"]
    rule = owner.post(f"{url}rules/", {"value": "lab", "project": "main"}).json()
    assert owner.patch(url, {"admits": "matching"}).json()["rules"] == [rule]
    assert roles_of(EMAIL) == {"main": "member"}
    assert owner.post(f"{url}check/").status_code == 200
    directory.document = {"issuer": "other"}
    assert owner.post(f"{url}check/").status_code == 409
    (identity,) = owner.get("/api/v1/identities/?state=active").json()["results"]
    assert (identity["issuer"], identity["subject"]) == (directory.issuer, "student")
    assert member.post(f"/api/v1/identities/{identity['id']}/block/").status_code == 404
    assert owner.delete(f"/api/v1/providers/{created['id']}/rules/{rule['id']}/").status_code == 404
    assert owner.delete(f"{url}rules/{rule['id']}/").status_code == 204
    assert roles_of(EMAIL) == {}


def test_a_site_file_sets_a_provider_up_once(world, unscoped):
    world.customer("acme")
    assert "Create provider acme/id" in apply_site(world.staff, SITE.encode()).changes
    assert apply_site(world.staff, SITE.encode()).changes == []
    provider = Provider.objects.get()
    assert (provider.domains, provider.last_uid) == (["acme.example"], 29999)
    assert list(map(str, provider.rules.all())) == [
        "groups = /lab: member of main",
        "ou = Physics: institution physics",
    ]
    less = b"tenants: [{slug: acme, providers: [{slug: id, unix: null, rules: []}]}]"
    assert len(apply_site(world.staff, less).changes) == 2
    provider.refresh_from_db()
    assert (provider.first_uid, secret_of(provider, "client_secret")) == (None, "hush-hush")
    for old, new, line in [
        ("project: main", "project: none", 14),
        ("https:", "http:", 8),
        ("client_id", "client", 9),
    ]:
        with pytest.raises(Refused, match=f"Line {line}:"):
            apply_site(world.staff, SITE.replace(old, new).encode())


def test_the_admin_adds_and_changes_a_provider_and_shows_no_secret(campus, world, settings, unscoped):
    settings.STAFF_MFA = False
    staff, pages = visitor("localhost", world.staff.user), "/admin/tenants/provider/"
    form = {"name": "Lab", "kind": "other", "enabled": "on", "issuer": "https://id.example", "client_id": "c"}
    form |= {"scopes": "openid", "admits": "everyone", "email_claim": "email", "groups_claim": "groups"}
    form |= {"subject_field": "uid", "domains": "a.example, b.example"}
    added = staff.post(
        f"{pages}add/", form | {"tenant": campus.tenant.pk, "slug": "lab", "client_secret": "hush"}
    )
    assert added.status_code == 302, words(added)
    provider = Provider.objects.get(slug="lab")
    change = f"{pages}{provider.pk}/change/"
    assert "must be an https address" in words(staff.post(change, form | {"issuer": "ftp://id.example"}))
    staff.post(change, form | {"domains": "c.example"})
    provider.refresh_from_db()
    assert (provider.domains, secret_of(provider, "client_secret")) == (["c.example"], "hush")
    staff.post(change, form | {"client_secret": "-"})
    assert Provider.objects.get(slug="lab").sealed_client_secret == ""

    campus.sign_in("student", groups=["lab"])
    staff.post(f"{pages}{campus.provider.pk}/new_rule/", {"value": "lab", "project": "main"})
    shown = staff.get(f"{pages}{campus.provider.pk}/change/")
    assert ("groups = lab: member of main" in words(shown), CLIENT_SECRET in shown.text) == (True, False)
    identity = f"/admin/tenants/identity/{Identity.objects.get().pk}/"
    assert EMAIL in words(staff.get(f"/admin/tenants/identity/?provider={campus.provider.pk}"))
    assert "groups: lab" in words(staff.get(f"{identity}change/"))
    staff.post(f"{identity}block/")
    assert roles_of(EMAIL) == {}


def test_an_owner_keeps_rules_and_people_in_the_portal(campus, unscoped):
    acme, url = campus.customer, f"/providers/{campus.provider.pk}/"
    owner, student = signed_in(acme.owner), campus.sign_in("student", groups=["<b>lab"])
    assert student.get(url).status_code == 403
    assert "Link my account" in words(owner.get("/providers/"))
    assert "not a role in the tenant" in words(owner.post(url, {"value": "x", "role": "admin"}))
    owner.post(url, {"value": "<b>lab", "project": "main"}, follow=True)
    assert roles_of(EMAIL)["main"] == "member"
    with CaptureQueriesContext(connection) as few:
        assert "<b>" not in owner.get(url).text
    count = len(few)
    for number in range(3):
        campus.sign_in(f"more{number}")
        owner.post(url, {"value": f"group{number}", "project": "main"})
    with CaptureQueriesContext(connection) as many:
        owner.get(url)
    assert len(many) == count

    assert "publishes its keys" in words(owner.post(f"{url}change/", {"check": ""}, follow=True))
    own, others = (Identity.objects.get(subject=subject).pk for subject in ("student", "more0"))
    assert student.post(f"/identities/{others}/unlink/").status_code == 404
    assert "is blocked" in words(owner.post(f"/identities/{others}/block/", follow=True))
    assert "Sign in with" in words(student.post(f"/identities/{own}/unlink/", follow=True))
    assert roles_of(EMAIL) == roles_of("more0@acme.example") == {}


def test_the_command(committed, campus, world, live_server):
    runner = CliRunner(
        env={"MOORAGE_URL": live_server.url, "MOORAGE_TOKEN": world.token(campus.customer.owner)}
    )

    def run(line, fails=False):
        done = runner.invoke(main, line.split(), catch_exceptions=False)
        assert bool(done.exit_code) == fails, done.output
        return json.loads(done.stdout) if "--json" in line else done.output

    campus.sign_in("student", groups=["lab"])
    rule = run("provider add-rule campus --value lab --project main --role viewer --json")
    assert ("viewer" in run("provider show campus"), roles_of(EMAIL)["main"]) == (True, "viewer")
    assert run("provider list --json")[0]["rules"] == [rule]
    assert "publishes its keys" in run("provider check campus")
    assert "no API token" in run("provider reconcile campus", fails=True)
    assert "no provider" in run("provider show none", fails=True)
    run(f"provider remove-rule campus {rule['id']}")
    (identity,) = run(f"identity list --user {EMAIL} --json")
    assert run(f"identity block {identity['id']} --json")["state"] == "blocked"
    assert run(f"identity unblock {identity['id']} --json")["state"] == "removed"
    run(f"identity unlink {identity['id']}")
    assert run("identity list --json") == []
