"""Signing in, passwords, hosts and brands."""

import io
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from portal.pages import dashboard
from portal.pages.brand import DARK_BACKGROUND, LIGHT_BACKGROUND, Look
from tenants import colors
from tenants.actions.members import remove_member
from tenants.models import User
from tests.support.pages import body, signed_in, visitor, words

PASSWORD = "a long enough password"


@pytest.fixture
def acme(world):
    return world.customer("acme")


def sign_in(host, user, password=PASSWORD, **more):
    user.set_password(PASSWORD)
    user.save()
    return visitor(host).post("/accounts/login/", {"login": user.email, "password": password, **more})


def test_members_sign_in_at_their_host_and_staff_at_the_operators(acme, world):
    assert sign_in(acme.host, acme.viewer.user).url == "/"
    assert sign_in("localhost", world.staff.user).url == "/admin/"


def test_someone_with_no_role_here_gets_the_answer_to_a_wrong_password(acme, world):
    wrong = words(sign_in(acme.host, acme.member.user, "not the password"))
    acme.viewer.user.is_active = False
    assert "not correct" in wrong
    for user in (world.customer("other").owner.user, world.staff.user, acme.viewer.user):
        assert words(sign_in(acme.host, user)) == wrong
    assert "not correct" in words(sign_in("localhost", acme.owner.user))


def test_signing_in_never_leads_to_another_host(acme):
    assert sign_in(acme.host, acme.member.user, next="/usage/").url == "/usage/"
    assert sign_in(acme.host, acme.member.user, next="http://other.localhost/").url == "/"


def test_a_removed_member_is_signed_out_at_their_next_request(acme):
    page, fragment = signed_in(acme.member), signed_in(acme.member)
    assert page.get("/").status_code == 200
    with acme.owner.scope():
        remove_member(acme.owner, acme.project, acme.member.user.email)
    assert page.get("/", follow=True).request["PATH_INFO"] == "/accounts/login/"
    assert fragment.get("/workloads/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_a_new_member_sets_a_password_by_mail_and_then_changes_it(acme, mailoutbox):
    client, email = visitor(acme.host), acme.member.user.email
    client.post("/accounts/password/reset/", {"email": email})
    (mail,) = mailoutbox
    assert mail.subject == "[Acme Inc] Set your password"
    link = re.search(r"http://acme\.localhost(/\S+)", mail.body)[1]
    form = client.get(link).url
    assert "too short" in words(client.post(form, {"password1": "short", "password2": "short"}))
    assert "is set" in words(client.post(form, {"password1": PASSWORD, "password2": PASSWORD}, follow=True))
    assert "no longer works" in words(client.get(link, follow=True))

    client.post("/accounts/login/", {"login": email, "password": PASSWORD})
    change = {"oldpassword": PASSWORD, "password1": PASSWORD * 2, "password2": PASSWORD * 2}
    assert "Dashboard" in words(client.post("/accounts/password/change/", change, follow=True))
    assert User.objects.get(email=email).check_password(PASSWORD * 2)


def test_a_reset_tells_nothing_of_who_has_a_role(acme, world, mailoutbox, settings):
    def ask(email):
        return visitor(acme.host).post("/accounts/password/reset/", {"email": email}).url

    answers = {ask(world.customer("other").owner.user.email), ask("unknown@acme.example")}
    assert mailoutbox == []
    settings.EMAIL_BACKEND = f"{__name__}.BrokenMail"
    assert answers == {ask(acme.member.user.email)}


class BrokenMail:
    def __init__(self, **options):
        pass

    def send_messages(self, messages):
        raise ConnectionRefusedError


def test_nobody_signs_up_or_changes_their_address(acme):
    client = signed_in(acme.owner)
    assert [client.get(f"/accounts/{page}/").status_code for page in ("signup", "email")] == [404, 404]


def test_the_admin_is_for_staff_at_the_operators_host(acme, world):
    assert visitor("localhost", world.staff.user).get("/admin/tenants/project/").status_code == 200
    assert visitor(acme.host, world.staff.user).get("/admin/").status_code == 404
    assert visitor("localhost").get("/admin/", follow=True).request["PATH_INFO"] == "/accounts/login/"


def test_errors_have_pages_of_their_own(acme, monkeypatch):
    monkeypatch.setattr(dashboard, "gauges", None)
    broken = visitor(acme.host, acme.owner.user, raise_request_exception=False)
    for response, status, text in [
        (visitor(acme.host).get("/?q=%00"), 400, "can't be read"),
        (visitor(acme.host, enforce_csrf_checks=True).post("/accounts/login/"), 403, "form has expired"),
        (visitor("localhost", acme.owner.user).get("/admin/login/"), 403, "can't open this"),
        (visitor("unknown.localhost").get("/"), 404, "nothing here"),
        (broken.get("/"), 500, "went wrong"),
    ]:
        assert response.status_code == status
        assert text in words(response)


def test_an_owners_brand_is_what_the_sign_in_page_wears(acme):
    image = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(image, "JPEG")
    owner, nobody = signed_in(acme.owner), visitor(acme.host)
    assert '"monogram" aria-hidden="true">AI<' in body(nobody.get("/accounts/login/"))

    brand = {"name": "Acme Research", "color": "#FFEE00"}
    owner.post("/settings/", brand | {"logo": SimpleUploadedFile("logo.jpg", image.getvalue())})
    page = body(nobody.get("/accounts/login/"))
    assert "--brand: #ffee00; --on-brand: #000000" in page
    assert "Acme Research" in page
    assert nobody.get(re.search(r'class="logo" src="(.*?)"', page)[1]).content.startswith(b"\x89PNG")
    assert "#ffee00" in body(nobody.get("/favicon.svg"))

    owner.post("/settings/", brand | {"remove_logo": "on"})
    assert nobody.get("/logo.png").status_code == 404


def test_a_refused_brand_changes_nothing_and_keeps_what_was_typed(acme):
    sent = {"name": "Renamed", "color": "#000000", "logo": SimpleUploadedFile("logo.png", b"<svg/>")}
    response = signed_in(acme.owner).post("/settings/", sent)
    assert response.status_code == 400
    assert "must be a PNG" in words(response)
    assert "Renamed" not in words(response)
    assert 'value="Renamed"' in body(response)


@given(st.binary(min_size=3, max_size=3))
def test_text_is_readable_with_any_brand_colour(rgb):
    look = Look("Acme", f"#{rgb.hex()}")
    pairs = [(look.text, look.color), (look.on_light, LIGHT_BACKGROUND), (look.on_dark, DARK_BACKGROUND)]
    assert min(colors.contrast(*pair) for pair in pairs) >= 4.5


def test_contrast_is_as_wcag_defines_it():
    assert colors.contrast("#000000", "#ffffff") == pytest.approx(21)
    assert colors.contrast("#767676", "#ffffff") == pytest.approx(4.54, abs=0.01)
