"""What the portal's forms share. They check shapes; whether a value is allowed is for the action."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.http import HttpRequest

from tenants.errors import Refused

DATES = [MinValueValidator(date(1970, 1, 1)), MaxValueValidator(date(9000, 1, 1))]


class Form(forms.Form):
    refusal: Refused | None = None

    @classmethod
    def posted(cls, request: HttpRequest, **options: Any) -> Any:
        """Bound if the request is a POST, and blank otherwise."""
        return cls(request.POST, request.FILES, **options) if request.method == "POST" else cls(**options)

    @contextmanager
    def showing_refusal(self) -> Iterator[None]:
        """Put an action's refusal on the form, so that what was typed is kept."""
        try:
            yield
        except Refused as error:
            self.refusal = error
            self.add_error(error.field if error.field in self.fields else None, str(error))

    @property
    def status(self) -> int:
        return self.refusal.status if self.refusal else 400 if self.errors else 200

    def values(self) -> dict[str, Any]:
        """For a form that has no page of its own to show its errors on."""
        for name, errors in self.errors.items():
            raise Refused(f"{self[name].label}: {errors[0]}" if name in self.fields else str(errors[0]))
        return self.cleaned_data
