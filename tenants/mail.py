"""Every message wears its tenant's brand, or the operator's name, and asks no server for an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from email.mime.image import MIMEImage
from email.utils import formataddr, parseaddr

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.template.loader import render_to_string
from django_scopes import scope

from tenants.colors import OPERATOR_COLOR, text_on
from tenants.models import Brand, Tenant


@dataclass(frozen=True, slots=True)
class Picture:
    png: bytes
    description: str


def _brand_of(tenant: Tenant | None) -> Brand:
    if tenant is None:
        return Brand(color=OPERATOR_COLOR)
    with scope(tenant=tenant):
        return Brand.objects.get()


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def branded(
    tenant: Tenant | None,
    to: Sequence[str],
    subject: str,
    body: str,
    link: str = "",
    button: str = "",
    picture: Picture | None = None,
) -> EmailMultiAlternatives:
    """Several recipients don't see one another."""
    brand, name = _brand_of(tenant), _one_line(tenant.name if tenant else settings.OPERATOR_NAME)
    context = {
        "name": name,
        "brand": brand,
        "on_brand": text_on(brand.color),
        "body": body.strip(),
        "link": link,
        "button": button,
        "picture": picture,
    }
    message = EmailMultiAlternatives(
        _one_line(f"[{name}] {subject}"),
        render_to_string("mail/letter.txt", context),
        formataddr((name, parseaddr(settings.DEFAULT_FROM_EMAIL)[1])),
        to=to if len(to) == 1 else (),
        bcc=to if len(to) > 1 else (),
        reply_to=[brand.support_email] if brand.support_email else (),
    )
    message.attach_alternative(render_to_string("mail/letter.html", context), "text/html")
    for label, png in (("logo", brand.logo), ("picture", picture and picture.png)):
        if png:
            image = MIMEImage(bytes(png), "png")
            image.add_header("Content-ID", f"<{label}>")
            image.add_header("Content-Disposition", "inline", filename=f"{label}.png")
            message.mixed_subtype = "related"  # type: ignore[attr-defined]
            message.attach(image)
    return message
