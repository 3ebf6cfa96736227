from base64 import b64decode
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rest_framework import serializers
from rest_framework.fields import empty


class Input(serializers.Serializer[Any]):
    """Refuses a field that it doesn't know, so that a misspelt one isn't silently ignored."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown := data.keys() - self.fields.keys()):
            known = ", ".join(self.fields)
            raise serializers.ValidationError({min(unknown): [f"Unknown field. The fields are: {known}."]})
        return super().to_internal_value(data)


class Moment(serializers.DateTimeField):
    """An ISO 8601 time, or a date, which means its first instant. UTC unless it says otherwise."""

    default_error_messages = {
        "invalid": "Write a date or a time, such as 2026-03-01 or 2026-03-01T12:00:00Z."
    }

    def enforce_timezone(self, value: datetime) -> datetime:
        if not 1970 <= value.year <= 9000:
            self.fail("invalid")
        return super().enforce_timezone(value)


class Upload(serializers.CharField):
    """A small file, in Base64."""

    def to_internal_value(self, data: Any) -> Any:
        try:
            return b64decode("".join(super().to_internal_value(data).split()), validate=True)
        except ValueError:
            raise serializers.ValidationError("Give the file's bytes in Base64.") from None

    def run_validation(self, data: Any = empty) -> Any:
        return super().run_validation(data) or b""

    def run_validators(self, value: Any) -> None:
        """Those are for text."""


class Regions(serializers.ListField):
    child = serializers.CharField()


class ReasonInput(Input):
    reason = serializers.CharField(max_length=1000)
