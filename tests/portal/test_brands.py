"""Custom domains, favicons, support links and mail."""

import io
import smtplib
from base64 import b64encode

import pytest
from django.core.mail.backends.locmem import EmailBackend
from PIL import Image

from scheduling.actions.mailing import mail_letters
from tenants.actions.letters import post_letter
from tenants.actions.tenants import set_domain, update_tenant
from tenants.errors import Conflict, Forbidden, Refused
from tenants.models import Letter
from tests.support.pages import body, signed_in, socket, visitor, words

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def acme(world):
    return world.customer("acme")


def picture(kind="PNG"):
    image = io.BytesIO()
    Image.new("RGB", (200, 100), "red").save(image, kind)
    return image.getvalue() + SCRIPT.encode()


def test_a_custom_domain_serves_the_portal_but_carries_no_secret_link(
    committed, acme, world, unscoped, mailoutbox, settings
):
    assert visitor("gpu.acme.example").get("/accounts/login/").status_code == 400
    set_domain(world.staff, acme.tenant, "GPU.Acme.Example.")
    assert acme.tenant.portal_url == "http://gpu.acme.example"
    member = visitor("gpu.acme.example", acme.member.user)
    assert "Acme Inc" in words(member.get("/"))
    with socket("/live/", member) as opened:
        assert opened.accepted
    assert visitor("gpu.acme.example", world.staff.user).get("/admin/").status_code == 404
    visitor("gpu.acme.example").post("/accounts/password/reset/", {"email": "member@acme.example"})
    assert "http://acme.localhost/accounts/password/reset/key/" in mailoutbox[0].body

    other, settings.HUB_URL = world.customer("other"), "http://notebooks.example"
    for error, actor, domain in [
        (Forbidden, other.owner, "gpu.other.example"),
        (Conflict, world.staff, "gpu.acme.example"),
        (Refused, world.staff, "acme.localhost"),
        (Refused, world.staff, "acme-1.notebooks.example"),
        (Refused, world.staff, "https://gpu.other.example/"),
    ]:
        with pytest.raises(error):
            set_domain(actor, other.tenant, domain)


def test_nothing_in_a_brand_can_run_script(acme, world):
    def change(**fields):
        return world.api(acme.owner).patch("/api/v1/tenants/acme/", fields)

    drawing = b64encode(f"<svg>{SCRIPT}</svg>".encode()).decode()
    for bad in (
        {"favicon": drawing},
        {"logo": "!"},
        {"support_url": "javascript://x.example/%0Aalert(1)"},
        {"color": "red;x:y"},
    ):
        assert change(**bad).status_code == 400
    links = {"support_email": "help@acme.example", "docs_url": 'https://docs.acme.example/"onclick="x'}
    assert change(name=SCRIPT, favicon=b64encode(picture("JPEG")).decode(), **links).status_code == 200

    nobody = visitor(acme.host)
    for page in (nobody.get("/accounts/login/"), signed_in(acme.owner).get("/settings/")):
        assert SCRIPT not in body(page)
        assert '"onclick' not in body(page)
        assert "mailto:help@acme.example" in body(page)
        assert 'href="/favicon.png?v=' in body(page)
    icon = nobody.get("/favicon.ico", follow=True).content
    assert (Image.open(io.BytesIO(icon)).size, b"script" in icon) == ((64, 64), False)
    assert change(favicon="").status_code == 200
    assert nobody.get("/favicon.png").status_code == 404


def test_an_owner_is_told_of_a_faint_colour(acme):
    owner = signed_in(acme.owner)
    page = words(owner.post("/settings/", {"name": "Acme", "color": "#ffee00"}, follow=True))
    assert "faint in one theme" in page
    assert "Buttons, light 1.2 : 1 Faint" in page
    assert "Faint" not in words(owner.post("/settings/", {"name": "Acme", "color": "#1f5eff"}, follow=True))


def test_mail_wears_the_brand_and_keeps_text_as_text(acme, unscoped, mailoutbox):
    name = 'Åcme, "Research"\nBcc: x@y.example ' + "ø" * 100
    update_tenant(
        acme.owner, acme.tenant, name=name, color="#0b6e4f", logo=picture(), support_email="help@acme.example"
    )
    post_letter(
        acme.tenant, ["a@acme.example", "b@acme.example"], "Two\nlines", SCRIPT, link="http://acme.localhost/"
    )
    mail_letters()
    (mail,) = mailoutbox
    sent, html = mail.message(), mail.alternatives[0].content
    assert (mail.to, mail.bcc, sent["Bcc"], sent["Reply-To"]) == (
        [],
        ["a@acme.example", "b@acme.example"],
        None,
        "help@acme.example",
    )
    assert mail.subject.endswith("] Two lines")
    assert sent["From"].endswith("<moorage@localhost>")
    assert SCRIPT in mail.body
    assert SCRIPT not in html
    assert "background: #0b6e4f" in html
    assert [part["Content-ID"] for part in sent.walk() if part.get_content_type() == "image/png"] == [
        "<logo>"
    ]
    assert not Letter.objects.exists()


def test_a_letter_waits_for_the_server_and_a_refused_one_holds_up_no_other(
    acme, unscoped, mailoutbox, monkeypatch
):
    for subject in ("First", "Second"):
        post_letter(None, ["a@acme.example"], subject, "Text")
    faults, send = [ConnectionRefusedError(), smtplib.SMTPDataError(554, "No")], EmailBackend.send_messages

    def flaky(backend, messages):
        if faults:
            raise faults.pop(0)
        return send(backend, messages)

    monkeypatch.setattr(EmailBackend, "send_messages", flaky)
    mail_letters()
    assert Letter.objects.count() == 2
    mail_letters()
    assert [mail.subject for mail in mailoutbox] == ["[Moorage] Second"]
