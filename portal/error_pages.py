"""An error that no view handled still has the API's shape, if it was the API that was asked."""

from django.http import HttpRequest, HttpResponse
from django.views import defaults

from tenants.api.error_shape import json_error


def _for_the_api(request: HttpRequest, status: int, code: str, message: str) -> HttpResponse | None:
    return json_error(status, code, message) if request.path_info.startswith("/api/") else None


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    message = "The request's host or address is wrong, or it is too large."
    return _for_the_api(request, 400, "invalid", message) or defaults.bad_request(request, exception)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    message = "There is no such route or portal. The routes are listed at /api/v1/."
    return _for_the_api(request, 404, "not_found", message) or defaults.page_not_found(request, exception)


def server_error(request: HttpRequest) -> HttpResponse:
    message = "Something went wrong, and has been logged."
    return _for_the_api(request, 500, "server_error", message) or defaults.server_error(request)
