"""The OpenAPI schema. It takes a second or more to make, and anybody may ask, so a process makes it once."""

from functools import cache
from typing import Any

from django.http import HttpResponse
from django.utils.translation import get_language
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularAPIView
from rest_framework.request import Request


@cache
def _rendered(renderer: Any, language: str) -> Any:
    return renderer().render(SchemaGenerator().get_schema(public=True), renderer.media_type, {})


class SchemaView(SpectacularAPIView):
    @extend_schema(exclude=True)
    def get(self, request: Request, *arguments: Any, **options: Any) -> HttpResponse:
        renderer: Any = type(request.accepted_renderer)
        charset = f"; charset={renderer.charset}" if renderer.charset else ""
        headers = {
            "Content-Type": f"{renderer.media_type}{charset}",
            "Content-Disposition": f'inline; filename="Moorage.{renderer.format}"',
        }
        return HttpResponse(_rendered(renderer, get_language()), headers=headers)
