from datetime import datetime

from django import forms
from unfold.widgets import INPUT_CLASSES


class MomentField(forms.DateTimeField):
    input_formats = ["%Y-%m-%d"]  # besides ISO 8601; 01/03/2026 would be a guess
    default_error_messages = {"invalid": "Write a date or a time, such as 2026-03-01 or 2026-03-01 12:00."}

    def __init__(self, help_text: str, *, required: bool = True, example: str = "YYYY-MM-DD") -> None:
        attrs = {"class": " ".join(INPUT_CLASSES), "placeholder": example}
        widget = forms.DateTimeInput(attrs, format="%Y-%m-%d %H:%M:%S")
        super().__init__(help_text=help_text, required=required, widget=widget)

    def validate(self, value: datetime | None) -> None:
        super().validate(value)
        if value and not 1970 <= value.year <= 9000:
            raise forms.ValidationError(self.error_messages["invalid"])


TO_THE_MINUTE = "YYYY-MM-DD HH:MM"
