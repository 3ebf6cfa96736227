"""How an action says no. Pages, the admin and the API show the message as it is."""

from collections.abc import Iterable

from django.core.exceptions import ValidationError
from django.db import models

from tenants.refusal import Refused


class Forbidden(Refused):
    """The actor can see the thing, but lacks the role to do this to it."""

    code = "forbidden"
    status = 403


class NotFound(Refused):
    code = "not_found"
    status = 404


class Conflict(Refused):
    code = "conflict"
    status = 409


class Unavailable(Refused):
    """Worth trying again later."""

    code = "unavailable"
    status = 503


def validate_fields(row: models.Model, fields: Iterable[str]) -> None:
    """Run the validators of some of a row's fields, and refuse with the first complaint."""
    for name in fields:
        field = row._meta.get_field(name)
        assert isinstance(field, models.Field)
        value = getattr(row, name)
        if field.blank and value in field.empty_values:
            continue
        try:
            if isinstance(value, str) and "\0" in value:
                raise ValidationError("Remove the NUL character.")
            field.clean(value, row)
        except ValidationError as error:
            raise Refused(f"{field.verbose_name} {str(value)[:80]!r}: {error.messages[0]}", name) from None
