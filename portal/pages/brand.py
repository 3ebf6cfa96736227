"""The name, colour and logo that a host wears. They are public: the sign-in page shows them."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from django.conf import settings
from django.db.models.functions import MD5, Length
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from django_scopes import scope

from portal.hosts import HostRequest
from tenants.colors import DISTINCT, OPERATOR_COLOR, READABLE, contrast, readable_on, text_on
from tenants.models import Brand, Tenant

# The least contrasting backgrounds that portal.css puts under brand-coloured text.
LIGHT_BACKGROUND, DARK_BACKGROUND = "#e4e6ea", "#32363f"
LIGHT_CARD, DARK_CARD = "#ffffff", "#171a21"


@dataclass(frozen=True, slots=True)
class Check:
    """One pair of colours that the portal draws, by WCAG 2.2 AA."""

    label: str
    ink: str
    ground: str
    least: float
    adjusted: bool = False

    @property
    def ratio(self) -> float:
        return contrast(self.ink, self.ground)

    @property
    def passes(self) -> bool:
        return self.ratio >= self.least


@dataclass(frozen=True, slots=True)
class Look:
    name: str
    color: str
    logo_url: str = ""
    icon_url: str = ""
    support_email: str = ""
    support_url: str = ""
    docs_url: str = ""

    @property
    def favicon_url(self) -> str:
        return self.icon_url or f"{reverse('favicon')}?v={self.color[1:]}{quote(self.monogram)}"

    @property
    def monogram(self) -> str:
        return "".join(word[0] for word in re.findall(r"\w+", self.name)[:2]).upper()

    @property
    def text(self) -> str:
        return text_on(self.color)

    @property
    def on_light(self) -> str:
        return readable_on(LIGHT_BACKGROUND, self.color)

    @property
    def on_dark(self) -> str:
        return readable_on(DARK_BACKGROUND, self.color)

    @property
    def checks(self) -> list[Check]:
        return [
            Check(_("Text on buttons"), self.text, self.color, READABLE),
            Check(_("Links, light"), self.on_light, LIGHT_CARD, READABLE, self.on_light != self.color),
            Check(_("Links, dark"), self.on_dark, DARK_CARD, READABLE, self.on_dark != self.color),
            Check(_("Buttons, light"), self.color, LIGHT_CARD, DISTINCT),
            Check(_("Buttons, dark"), self.color, DARK_CARD, DISTINCT),
        ]


def _image_url(view: str, size: int, digest: str) -> str:
    return f"{reverse(view)}?v={digest[:12]}" if size else ""


def look_of(tenant: Tenant | None) -> Look:
    if tenant is None:
        return Look(settings.OPERATOR_NAME, OPERATOR_COLOR)
    images = Length("logo"), MD5("logo"), Length("favicon"), MD5("favicon")
    with scope(tenant=tenant):
        color, *rest = Brand.objects.values_list(
            "color", *images, "support_email", "support_url", "docs_url"
        ).get()
    return Look(
        tenant.name, color, _image_url("logo", *rest[:2]), _image_url("favicon-png", *rest[2:4]), *rest[4:]
    )


@require_safe
@cache_control(max_age=24 * 3600)
def logo(request: HostRequest, field: str = "logo") -> HttpResponse:
    if request.tenant is None:
        raise Http404
    with scope(tenant=request.tenant):
        image = bytes(Brand.objects.values_list(field, flat=True).get())
    if not image:
        raise Http404
    return HttpResponse(image, content_type="image/png")


@require_safe
@cache_control(max_age=3600)
def favicon(request: HostRequest) -> HttpResponse:
    """Without an upload it is the monogram: few logos are square, or can be read at 16 pixels."""
    look = look_of(request.tenant)
    if look.icon_url:
        return redirect(look.icon_url)
    return render(request, "parts/favicon.svg", {"look": look}, content_type="image/svg+xml")
