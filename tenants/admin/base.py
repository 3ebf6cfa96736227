"""What every admin page stands on. The admin never writes a row itself: it calls an action."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib.admin import ShowFacets
from django.contrib.admin.widgets import RelatedFieldWidgetWrapper
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from unfold.admin import ModelAdmin
from unfold.contrib.filters.admin import AutocompleteSelectFilter
from unfold.paginator import InfinitePaginator

from tenants.access import Actor
from tenants.errors import Refused
from tenants.models import User

# Where a request carries its refusal while its form is drawn again.
REFUSAL = "moorage.refusal"


def staff_actor(request: HttpRequest) -> Actor:
    actor = Actor.staff(request.user) if isinstance(request.user, User) else None
    if actor is None:
        raise PermissionDenied
    return actor


def show_refusal(form: forms.BaseForm, refusal: Refused) -> None:
    form.add_error(refusal.field if refusal.field in form.fields else None, str(refusal))


class ActionForm(forms.ModelForm):
    """Only parses. The row stays as it was loaded, for the action to compare, validate and save."""

    refusal: Refused | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Unfold drops the empty choice, so a browser would pick the first, such as the role of owner.
        for name, field in self.fields.items():
            if isinstance(field, forms.TypedChoiceField) and not self[name].initial:
                field.choices = [("", "Choose"), *field.widget.choices]

    def _post_clean(self) -> None:
        if self.refusal:
            show_refusal(self, self.refusal)

    @property
    def edits(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in self.changed_data}


class ReadOnlyAdmin(ModelAdmin):
    actions = None
    list_per_page = 25
    list_filter_submit = True
    show_facets = ShowFacets.NEVER
    link_filters: Sequence[str] = ()  # fields that other pages' links filter on, beside `list_filter`

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        """A site may have hundreds of tenants, so one is typed and not picked from a list."""
        return [
            (entry, AutocompleteSelectFilter) if str(entry).rpartition("__")[2] == "tenant" else entry
            for entry in self.list_filter
        ]

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        """Only what the filters offer. Django would filter on any column, a password's hash included."""
        filters = (*self.list_filter, *self.link_filters)
        offered = {getattr(name, "parameter_name", name).split("__")[0] for name in filters}
        return lookup.split("__")[0] in offered and super().lookup_allowed(lookup, value, request)

    def get_actions_detail(self, request: HttpRequest, object_id: str) -> list[Any]:
        """The buttons of the operations that apply to this row."""
        row = self.get_object(request, object_id) if self.actions_detail else None
        return [a for a in super().get_actions_detail(request, object_id) if row and a.method.offered(row)]


class LongListAdmin(ReadOnlyAdmin):
    """For a table that only grows: it is never counted, and never sorted by anything but its age."""

    paginator = InfinitePaginator
    show_full_result_count = False
    sortable_by = ()
    id_fields: Sequence[str] = ()  # in which the search box finds a row of any age


class ActionAdmin(ReadOnlyAdmin):
    """Its add page calls `create`, and its change page `update`."""

    form: type[ActionForm] = ActionForm
    add_form: type[ActionForm] | None = None
    fixed_fields: Sequence[str] = ()  # given at creation, and read-only afterwards

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> Model:
        raise NotImplementedError

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        raise NotImplementedError

    def has_add_permission(self, request: HttpRequest) -> bool:
        return type(self).create is not ActionAdmin.create

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return type(self).update is not ActionAdmin.update

    def get_readonly_fields(self, request: HttpRequest, obj: Model | None = None) -> Sequence[str]:
        return (*self.fixed_fields, *self.readonly_fields) if obj else ()

    def get_form(
        self, request: HttpRequest, obj: Model | None = None, change: bool = False, **kw: Any
    ) -> Any:
        if obj is None and self.add_form:
            kw["form"] = self.add_form
        form = super().get_form(request, obj, change, **kw)  # a new class for each request
        form.refusal = request.META.get(REFUSAL)
        for field in form.base_fields.values():
            if isinstance(field.widget, RelatedFieldWidgetWrapper):
                field.widget = field.widget.widget  # without the pop-ups that edit the related row
        return form

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except Refused as refusal:
            # Django has rolled everything back. This time the form is invalid, so it is shown as typed.
            request.META[REFUSAL] = refusal
            return super().changeform_view(request, *args, **kwargs)

    def save_form(self, request: HttpRequest, form: ActionForm, change: bool) -> Model:
        return form.instance

    def save_model(self, request: HttpRequest, obj: Model, form: ActionForm, change: bool) -> None:
        """Nothing yet: the action needs the inlines too, and `save_related` gets them."""

    def save_related(
        self, request: HttpRequest, form: ActionForm, formsets: Sequence[Any], change: bool
    ) -> None:
        if change:
            self.update(staff_actor(request), form, formsets)
        else:
            form.instance.pk = self.create(staff_actor(request), form, formsets).pk
            form.instance.refresh_from_db()

    # The audit log is the only history, so Django's own stays empty.

    def construct_change_message(self, *args: Any, **kwargs: Any) -> list[Any]:
        return []

    def log_addition(self, *args: Any) -> None:
        return None

    def log_change(self, *args: Any) -> None:
        return None
