"""Optional fields, as the long forms make them."""

from collections.abc import Iterable

from django import forms
from django.utils.translation import gettext, gettext_lazy
from django_stubs_ext import StrOrPromise as Text

CODE = {"class": "code", "spellcheck": "false", "autocapitalize": "off"}


def translated(choices: Iterable[tuple[str, Text]]) -> list[tuple[str, Text]]:
    """A model's choices, whose labels are among portal.templatetags.words.WORDS."""
    return [(str(value), gettext_lazy(str(label))) for value, label in choices]


def line_field(label: Text, example: Text, help_text: Text = "", most: int = 4000) -> forms.CharField:
    widget = forms.TextInput({"placeholder": example, "spellcheck": "false", "autocapitalize": "off"})
    return forms.CharField(label=label, required=False, max_length=most, help_text=help_text, widget=widget)


def lines_field(label: Text, example: Text, rows: int, help_text: Text) -> forms.CharField:
    widget = forms.Textarea(CODE | {"placeholder": example, "rows": rows})
    return forms.CharField(label=label, required=False, strip=False, help_text=help_text, widget=widget)


def count_field(label: Text, least: int, help_text: Text = "") -> forms.IntegerField:
    return forms.IntegerField(label=label, required=False, min_value=least, help_text=help_text)


def choice_field(label: Text, choices: Iterable[tuple[str, Text]], help_text: Text = "") -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, choices=list(choices), help_text=help_text)


def environment_in(text: str) -> dict[str, str]:
    environment = {}
    for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), 1):
        name, equals, value = line.partition("=")
        if equals:
            environment[name.strip()] = value
        elif line.strip():
            raise forms.ValidationError(
                gettext("Line %(number)d has no equals sign. Write NAME=value.") % {"number": number}
            )
    return environment
