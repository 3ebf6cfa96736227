from typing import Any

from django import forms
from unfold.widgets import UnfoldAdminTextInputWidget


class RegionsField(forms.Field):
    """A list, typed as words."""

    widget = UnfoldAdminTextInputWidget

    def __init__(self, help_text: str) -> None:
        super().__init__(required=False, help_text=f"Such as: eu, uk. {help_text}")

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str]:
        return (value or "").replace(",", " ").split()
