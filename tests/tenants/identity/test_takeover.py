"""What a hostile provider can't get, and how the true owner of an address gets in."""

from urllib.parse import urlsplit

import pytest
from allauth.mfa.models import Authenticator
from django.db.models import F
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.unix_ids import _free
from tenants.access import Actor
from tenants.actions.members import remove_member, set_role
from tenants.actions.users import update_user
from tenants.errors import Conflict, Refused
from tenants.identity.departures import unlink_identity
from tenants.identity.providers import update_provider
from tenants.models import Tenant, User
from tenants.models.identities import Identity
from tests.support.pages import signed_in, socket, visitor, words
from tests.support.provider import Campus, confirm_by_mail, last_letter, roles_of, who

UNIX = {"unix_name_claim": "posix.name", "unix_uid_claim": "posix.uid", "first_uid": 5000, "last_uid": 5999}


def test_asserting_an_address_does_not_open_an_account_that_is_in_use(campus, world, unscoped):
    acme, other = campus.customer, world.customer("other")
    User.objects.filter(pk=acme.owner.user.pk).update(last_login=timezone.now())
    acme.billing.user.set_password("a password of their own")
    acme.billing.user.save()
    set_role(world.staff, other.project, "admin@acme.example", "member")
    update_user(world.staff, acme.member.user, unix_name="member")
    User.objects.create(email="operator@acme.example", is_superuser=True, password="!")
    addresses = [f"{name}@acme.example" for name in ("owner", "billing", "admin", "member", "operator")]
    for number, email in enumerate(
        [*addresses, "OWNER@other.example", "staff@operator.example", "new@other.example"]
    ):
        client = campus.sign_in(f"intruder{number}", email=email)
        assert "Check your mail" in words(client.answer), email
        assert last_letter().recipients == [email.lower()]
        assert client.post(f"{campus.path}confirm/").status_code == 400
        assert client.post(f"{campus.path}confirm/?code=guess").status_code == 400
        assert who(client) is None
    assert "Check your mail" in words(campus.sign_in("viewer", email_verified=False).answer)
    assert "no email address" in words(campus.sign_in("x", email="\u212aelvin@acme.example").answer)
    assert not Identity.objects.exists()
    assert not User.objects.filter(email="new@other.example").exists()
    # Someone who was imported, and has never come.
    assert who(campus.sign_in("viewer")) == "viewer@acme.example"


def test_a_mailed_link_works_only_in_the_browser_that_signed_in(campus, world, unscoped):
    other = world.customer("other")
    intruder = campus.sign_in("intruder", email="owner@other.example")
    assert confirm_by_mail(visitor(campus.customer.host)).status_code == 400
    owner = campus.sign_in("the-owner", email="owner@other.example")
    assert confirm_by_mail(intruder).status_code == 400
    link = urlsplit(last_letter().link)
    assert "Link and sign in" in words(owner.get(f"{link.path}?{link.query}"))
    assert not Identity.objects.exists()
    assert confirm_by_mail(owner).url == "/"
    assert who(owner) == other.owner.user.email
    assert confirm_by_mail(owner).status_code == 400

    # From now on the subject counts, and the address doesn't.
    assert who(campus.sign_in("the-owner", email="owner@acme.example")) == other.owner.user.email
    assert "unlink that one first" in words(
        confirm_by_mail(campus.sign_in("heir", email="owner@other.example"))
    )
    answers = [campus.sign_in(f"spam{n}", email="owner@other.example").answer for n in range(3)]
    assert "Too many" in words(answers[-1])

    Tenant.objects.filter(pk=campus.tenant.pk).update(domain="gpu.acme.example")
    at_their_domain = campus.sign_in("x", visitor("gpu.acme.example"), email="x@elsewhere.example")
    assert at_their_domain.answer.url == f"http://acme.localhost{campus.path}"


def test_an_account_with_a_second_factor_links_only_from_a_local_sign_in(campus, unscoped):
    owner = campus.customer.owner
    Authenticator.objects.create(user=owner.user, type="totp", data={})
    client = signed_in(owner)
    assert "Check your mail" in words(campus.sign_in("owner").answer)
    assert (last_letter().link, "with your password" in last_letter().body) == ("", True)

    campus.sign_in("o-123", client, email="another@acme.example")
    assert "another@acme.example" in words(client.get(client.answer.url))
    assert not Identity.objects.exists()
    client.post(client.answer.url)
    assert who(campus.sign_in("o-123")) == owner.user.email
    # A provider's login proves nothing about the account, so it can't link another subject.
    assert who(campus.sign_in("stranger", client)) == "stranger@acme.example"


def test_a_providers_login_is_good_only_at_its_tenant_and_never_as_staff(committed, campus, world):
    other = world.customer("other")
    client = campus.sign_in("both", email=other.owner.user.email)
    confirm_by_mail(client)
    assert client.get("/accounts/password/change/").status_code == 403
    with socket("/live/", client) as opened:
        assert opened.accepted
    assert visitor(other.host).get(campus.path).status_code == 404
    assert visitor("localhost").get(campus.path).status_code == 404
    copied = visitor(other.host)
    copied.cookies.load({"sessionid": client.cookies["sessionid"].value})
    with socket("/live/", copied) as opened:
        assert not opened.accepted
    assert who(copied) is None

    client = campus.sign_in("both")
    assert who(client) == other.owner.user.email
    with world.staff.scope():
        update_user(world.staff, other.owner.user, staff=True)
    copied = visitor("localhost")
    copied.cookies.load({"sessionid": client.cookies["sessionid"].value})
    assert not copied.get("/admin/").wsgi_request.user.is_authenticated
    assert who(client) is None
    assert "Staff sign in with a password" in words(campus.sign_in("both").answer)
    campus.sign_in("staff", email=world.staff.user.email)
    assert last_letter().link == ""


@pytest.mark.parametrize("gift", ["a role", "a Unix account"])
def test_an_address_that_was_claimed_early_inherits_nothing(campus, world, gift, unscoped):
    other, email = world.customer("other"), "early@acme.example"
    early = campus.sign_in("early")
    user = User.objects.get(email=email)
    api = world.api(Actor(user, campus.tenant))
    assert api.get("/api/v1/projects/").status_code == 200
    if gift == "a role":
        set_role(other.owner, other.project, email, "member")
        assert last_letter().recipients == [email]
        remove_member(other.owner, other.project, email)  # what they did meanwhile is still theirs
    else:
        update_user(world.staff, user, unix_name="early")
    assert api.get("/api/v1/projects/").status_code == 401
    again = campus.sign_in("early", email="elsewhere@acme.example")
    assert (who(again), last_letter().recipients) == (None, [email])
    confirm_by_mail(again)
    assert (who(again), who(early), api.get("/api/v1/projects/").status_code) == (email, None, 200)

    Identity.objects.update(confirmed=False, epoch=F("epoch") + 1)
    unlink_identity(campus.customer.owner, Identity.objects.get())
    set_role(world.staff, campus.tenant, email, "guest")
    assert (api.get("/api/v1/projects/").status_code, roles_of(email)) == (401, {"": "guest"})


def test_a_unix_account_comes_only_from_a_trusted_provider_and_is_one_persons(
    campus, world, directory, settings, unscoped
):
    def account(subject, name, uid, provider=campus):
        assert who(provider.sign_in(subject, posix={"name": name, "uid": uid}))
        identity = Identity.objects.get(subject=subject)
        return identity.user.unix_name, identity.user.unix_uid, identity.problem

    other = world.customer("other")
    update_user(world.staff, other.owner.user, unix_name="taken")
    assert account("a", "alpha", 5001) == ("", None, "")
    update_provider(world.staff, campus.provider, **UNIX)
    assert account("a", "alpha", ["5001"]) == ("alpha", 5001, "")
    assert account("a", "alpha", 5001) == ("alpha", 5001, "")
    name, uid, problem = account("a", "renamed", 5002)
    assert (name, uid, "already have another" in problem) == ("alpha", 5001, True)
    for name, uid, why in [
        ("taken", 5003, "someone else's"),
        ("alpha", 5003, "someone else's"),
        ("beta", 5001, "someone else's"),
        ("beta", 0, "not from 5000"),
        ("beta", 6000, "not from 5000"),
        ("beta", None, "not from 5000"),
        ("root", 5003, "not a person's"),
        (settings.SERVING_USER, 5003, "not a person's"),
        ("beta; id", 5003, "not a person's"),
    ]:
        found = account("b", name, uid)
        assert (found[:2], why in found[2]) == (("", None), True), (name, uid)

    with pytest.raises(Conflict, match="those of acme/campus"):
        Campus(world, directory, other, issuer="https://id.other.example", **UNIX | {"first_uid": 5999})
    settings.UNIX_GIDS = range(6500, 6600)
    with pytest.raises(Conflict, match="projects' groups"):
        update_provider(world.staff, campus.provider, last_uid=6500)
    with scopes_disabled():
        assert next(_free(range(5999, 6100))) == 6000
    settings.UNIX_UIDS, settings.UNIX_GIDS = range(7000, 8000), range(0)
    for wrong in ({"first_uid": 0}, {"last_uid": 4000}, {"last_uid": None}, {"last_uid": 7000}):
        with pytest.raises(Refused):
            update_provider(world.staff, campus.provider, **wrong)
