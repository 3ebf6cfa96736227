"""Answering an API view's exception in the one shape, with "fields" when the input was malformed."""

from collections.abc import Iterator
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.db import OperationalError
from django.http import Http404
from redis import RedisError
from rest_framework.exceptions import ParseError, ValidationError
from rest_framework.response import Response
from rest_framework.views import exception_handler

from tenants.api.error_shape import error_body
from tenants.errors import NotFound, Refused, Unavailable


def _complaints(detail: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(detail, dict):
        for name, inner in detail.items():
            yield from _complaints(
                inner, path if name == "non_field_errors" else f"{path}.{name}".lstrip(".")
            )
    elif isinstance(detail, list):
        for index, inner in enumerate(detail):
            yield from _complaints(inner, path if isinstance(inner, str) else f"{path}[{index}]")
    else:
        yield path, str(detail).encode(errors="replace").decode()


def error_response(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, Http404):
        error = NotFound("There is no such thing that you can see.")
    elif isinstance(error, OperationalError):
        error = Unavailable("The database is not answering. Try again.")
    elif isinstance(error, RedisError):
        error = Unavailable("Redis is not answering. Try again.")
    elif isinstance(error, RequestDataTooBig):
        error = Refused("The request is over 20 MB.")
    elif isinstance(error, RecursionError):
        error = ParseError("The request is nested too deeply.")
    if isinstance(error, Refused):
        return Response(error_body(error.code, str(error)), status=error.status)

    response = exception_handler(error, context)
    if response is None:
        return None
    if isinstance(error, ValidationError):
        fields = {path.encode(errors="replace").decode(): text for path, text in _complaints(error.detail)}
        message = " ".join(f"{path}: {text}" if path else text for path, text in list(fields.items())[:5])
        response.data = error_body("invalid", message, fields=fields)
    else:
        detail = response.data["detail"]
        response.data = error_body(detail.code, str(detail))
    return response


def describe_errors(result: dict[str, Any], **_context: object) -> dict[str, Any]:
    """Put the one shape in the OpenAPI schema, for every route."""
    text = {"type": "string"}
    properties = {"code": text, "message": text, "fields": {"type": "object", "additionalProperties": text}}
    inner = {"type": "object", "required": ["code", "message"], "properties": properties}
    result["components"]["schemas"]["Error"] = {
        "type": "object",
        "required": ["error"],
        "properties": {"error": inner},
    }
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    for operation in (operation for path in result["paths"].values() for operation in path.values()):
        operation["responses"]["4XX"] = {"description": "Refused. A 429 has Retry-After.", "content": content}
        operation["responses"]["503"] = {"description": "Worth trying again.", "content": content}
    return result
