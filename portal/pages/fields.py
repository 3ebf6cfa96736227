"""Optional fields, as the long forms make them."""

from collections.abc import Iterable

from django import forms

CODE = {"class": "code", "spellcheck": "false", "autocapitalize": "off"}


def line_field(label: str, example: str, help_text: str = "", most: int = 4000) -> forms.CharField:
    widget = forms.TextInput({"placeholder": example, "spellcheck": "false", "autocapitalize": "off"})
    return forms.CharField(label=label, required=False, max_length=most, help_text=help_text, widget=widget)


def lines_field(label: str, example: str, rows: int, help_text: str) -> forms.CharField:
    widget = forms.Textarea(CODE | {"placeholder": example, "rows": rows})
    return forms.CharField(label=label, required=False, strip=False, help_text=help_text, widget=widget)


def count_field(label: str, least: int, help_text: str = "") -> forms.IntegerField:
    return forms.IntegerField(label=label, required=False, min_value=least, help_text=help_text)


def choice_field(label: str, choices: Iterable[tuple[str, str]], help_text: str = "") -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, choices=list(choices), help_text=help_text)


def environment_in(text: str) -> dict[str, str]:
    environment = {}
    for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), 1):
        name, equals, value = line.partition("=")
        if equals:
            environment[name.strip()] = value
        elif line.strip():
            raise forms.ValidationError(f"Line {number} has no equals sign. Write NAME=value.")
    return environment
