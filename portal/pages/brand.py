"""The name, colour and logo that a host wears. They are public: the sign-in page shows them."""

import re
from dataclasses import dataclass

from django.conf import settings
from django.db.models.functions import MD5, Length
from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from django_scopes import scope

from portal.hosts import HostRequest
from portal.pages.colors import readable_on, text_on
from tenants.models import Brand, Tenant

OPERATOR_COLOR = "#0f4c75"
# The least contrasting backgrounds that portal.css puts under brand-coloured text.
LIGHT_BACKGROUND, DARK_BACKGROUND = "#e4e6ea", "#32363f"


@dataclass(frozen=True, slots=True)
class Look:
    name: str
    color: str
    logo_url: str = ""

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


def look_of(tenant: Tenant | None) -> Look:
    if tenant is None:
        return Look(settings.OPERATOR_NAME, OPERATOR_COLOR)
    with scope(tenant=tenant):
        color, size, digest = Brand.objects.values_list("color", Length("logo"), MD5("logo")).get()
    return Look(tenant.name, color, f"{reverse('logo')}?v={digest[:12]}" if size else "")


@require_safe
@cache_control(max_age=24 * 3600)
def logo(request: HostRequest) -> HttpResponse:
    if request.tenant is None:
        raise Http404
    with scope(tenant=request.tenant):
        image = bytes(Brand.objects.get().logo)
    if not image:
        raise Http404
    return HttpResponse(image, content_type="image/png")


@require_safe
@cache_control(max_age=3600)
def favicon(request: HostRequest) -> HttpResponse:
    """Always the monogram: few logos are square, or can be read at 16 pixels."""
    context = {"look": look_of(request.tenant)}
    return render(request, "parts/favicon.svg", context, content_type="image/svg+xml")
