from django import forms
from django_filters import CharFilter, FilterSet, NumberFilter


class IdFilter(NumberFilter):
    field_class = forms.IntegerField

    def __init__(self, field_name: str | None = None) -> None:
        super().__init__(field_name, min_value=0, max_value=2**63 - 1)


def filtered_by(**paths: str) -> type[FilterSet]:
    """A query parameter for each name, which keeps the rows that have its text at that path."""
    return type("Filters", (FilterSet,), {name: CharFilter(path) for name, path in paths.items()})
