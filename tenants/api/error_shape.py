"""One shape for every error, apart from `errors` so that middleware and plain views load no DRF for it."""

from django.http import JsonResponse


def error_body(code: str, message: str, **more: object) -> dict[str, object]:
    return {"error": {"code": code, "message": message, **more}}


def json_error(status: int, code: str, message: str) -> JsonResponse:
    return JsonResponse(error_body(code, message), status=status)
