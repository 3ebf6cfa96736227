"""Asking for a date and time. A browser sends it without a zone, and it is read in the viewer's."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from django.utils.functional import lazy
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import format_lazy
from django.utils.translation import gettext
from django_stubs_ext import StrOrPromise

from tenants.zones import zone_named

FORMAT = "%Y-%m-%dT%H:%M"
YEARS = range(1970, 9001)


def with_zone(label: StrOrPromise) -> StrOrPromise:
    return format_lazy("{} ({})", label, lazy(timezone.get_current_timezone_name, str)())


def moment_in(text: str) -> datetime | None:
    """In UTC, or None if it is no date and time. Of a time that a clock shows twice, the first."""
    try:
        moment = parse_datetime(text.strip())
    except ValueError:
        return None
    if moment is None:
        return None
    if moment.year not in YEARS:
        raise forms.ValidationError(gettext("Give a year from 1970 to 9000."))
    if moment.tzinfo:
        return moment.astimezone(UTC)
    zone = timezone.get_current_timezone()
    instant = moment.replace(tzinfo=zone).astimezone(UTC)
    if instant.astimezone(zone).replace(tzinfo=None) != moment:
        words = gettext("Clocks in %(zone)s skip %(time)s on that day. Choose an earlier or a later time.")
        raise forms.ValidationError(words % {"zone": zone, "time": f"{moment:%H:%M}"})
    return instant


class MomentInput(forms.DateTimeInput):
    """It carries the zone that its label named, since the viewer's may change before the form comes back."""

    def __init__(self) -> None:
        super().__init__({"type": "datetime-local"}, format=FORMAT)

    def render(self, name: str, *args: Any, **options: Any) -> SafeString:
        box, zone = super().render(name, *args, **options), timezone.get_current_timezone_name()
        return format_html('{}<input type="hidden" name="{}_zone" value="{}">', box, name, zone)

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> Any:
        text, shown = data.get(name), zone_named(data.get(f"{name}_zone", ""))
        if text and shown and shown.key != timezone.get_current_timezone_name():
            with suppress(ValueError, OverflowError):
                return timezone.localtime(datetime.strptime(text, FORMAT).replace(tzinfo=shown)).strftime(
                    FORMAT
                )
        return text


class MomentField(forms.DateTimeField):
    widget = MomentInput

    def __init__(self, *, label: StrOrPromise, **options: Any) -> None:
        super().__init__(label=with_zone(label), **options)

    def to_python(self, value: Any) -> datetime | None:
        if not isinstance(value, str) or not value.strip():
            return super().to_python(value or None)
        if moment := moment_in(value):
            return moment
        raise forms.ValidationError(self.error_messages["invalid"], code="invalid")
