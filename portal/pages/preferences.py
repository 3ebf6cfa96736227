from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from portal.pages.door import PageRequest, page
from portal.pages.forms import Form
from portal.viewer import ZONE_COOKIE
from tenants.actions.preferences import set_preferences
from tenants.zones import zone_named, zone_names


class PreferencesForm(Form):
    name = forms.CharField(
        label=_("Name"), required=False, max_length=150, widget=forms.TextInput({"autocomplete": "name"})
    )
    time_zone = forms.CharField(
        label=_("Time zone"),
        required=False,
        widget=forms.Select,
        help_text=_("For times on pages and in forms. Usage, quotas and budgets count their days in UTC."),
    )
    language = forms.CharField(label=_("Language"), required=False, widget=forms.Select)
    theme = forms.ChoiceField(
        label=_("Theme"),
        required=False,
        choices=[("", _("As my device")), ("light", _("Light")), ("dark", _("Dark"))],
        widget=forms.RadioSelect,
    )

    def __init__(self, *args: Any, browsers_zone: str, **options: Any) -> None:
        super().__init__(*args, **options)
        follow = gettext("As my browser")
        zones = [(name, name.replace("_", " ")) for name in sorted(zone_names())]
        self.fields["time_zone"].widget.choices = [("", f"{follow} ({browsers_zone})"), *zones]
        self.fields["language"].widget.choices = [("", follow), *settings.LANGUAGES]
        if len(settings.LANGUAGES) == 1:
            del self.fields["language"]


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    initial = {name: getattr(request.user, name) for name in PreferencesForm.base_fields}
    zone = zone_named(request.COOKIES.get(ZONE_COOKIE, "")) or settings.TIME_ZONE
    form = PreferencesForm.posted(request, initial=initial, browsers_zone=str(zone))
    if form.is_valid():
        with form.showing_refusal():
            set_preferences(request.actor, **form.cleaned_data)
            messages.success(request, gettext("Saved."))
            return redirect("preferences")
    return render(request, "pages/preferences.html", {"form": form}, status=form.status)
