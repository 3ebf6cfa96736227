"""A place and a path in it, to and from a page's query string."""

from urllib.parse import urlencode

from django import forms
from django.urls import reverse

from portal.pages.door import PageRequest
from portal.pages.forms import Form
from scheduling.files.places import AREAS, Place, find_place


class PlaceForm(Form):
    project = forms.CharField(required=False)
    volume = forms.CharField(required=False)
    workload = forms.CharField(required=False)
    attempt = forms.IntegerField(required=False, min_value=1, max_value=10**6)
    area = forms.ChoiceField(required=False, choices=[(area, area) for area in AREAS])


def place_asked(request: PageRequest) -> Place:
    return find_place(request.actor, **PlaceForm(request.GET).values())


def query_of(place: Place, path: str = "", **changes: str) -> str:
    return urlencode(place.address | changes | ({"path": path} if path else {}))


def folder_url(place: Place, path: str = "", **changes: str) -> str:
    return f"{reverse('files')}?{query_of(place, path, **changes)}"
