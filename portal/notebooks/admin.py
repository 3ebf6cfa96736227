from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from portal.notebooks.actions import stop_notebook
from portal.notebooks.profiles import delete_profile, save_profile
from portal.notebooks.reading import all_notebooks
from scheduling.models.notebooks import Notebook, NotebookProfile
from scheduling.reading.fleet import Fleet
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm, LongListAdmin
from tenants.admin.operations import Operation
from tenants.tiers import TIER_CHOICES


class ProfileForm(ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if isinstance(tier := self.fields.get("tier"), forms.ChoiceField):
            tier.choices = [("", "The project's usual one"), *TIER_CHOICES]


@admin.register(NotebookProfile)
class NotebookProfileAdmin(ActionAdmin):
    form = ProfileForm
    list_display = ["name", "title", "gpus", "gpu_model", "tier", "hours", "idle_minutes"]
    search_fields = ["name", "title", "gpu_model"]
    fieldsets = [
        (
            None,
            {"fields": ["name", "title"], "description": "Until there is one, each GPU model has its own."},
        ),
        ("Resources", {"fields": ["gpus", "gpu_model", "tier", "hours", "idle_minutes"]}),
        ("Software", {"fields": ["image", "command"]}),
    ]
    fixed_fields = ["name"]
    actions_detail = ["remove"]

    def create(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> NotebookProfile:
        return save_profile(actor, NotebookProfile(), Fleet(timezone.now()), **form.cleaned_data)

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        save_profile(actor, form.instance, Fleet(timezone.now()), **form.edits)

    @Operation(
        label="Delete",
        icon="delete",
        question="Delete {}?",
        effect="It is no longer offered. Notebooks that have started go on.",
        danger=True,
    )
    def remove(self, actor: Actor, profile: NotebookProfile) -> str:
        delete_profile(actor, profile)
        return f"{profile} is deleted."


@admin.register(Notebook)
class NotebookAdmin(LongListAdmin):
    list_display = ["__str__", "user", "tenant", "title", "state", "created_at"]
    list_filter = ["state"]
    search_fields = ["workload__id", "user__email", "tenant__slug"]
    fields = [
        *("workload", "tenant", "user", "title", "state", "reason", "folder", "idle_minutes"),
        *("host", "port", "created_at", "ended_at"),
    ]
    actions_detail = ["stop"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Notebook]:
        return all_notebooks()

    @Operation(
        label="Stop",
        icon="stop",
        question="Stop the notebook {}?",
        effect="Its kernels end, and what its owner hasn't saved is lost. Its files stay.",
        danger=True,
        offered=lambda notebook: notebook.ended_at is None,
    )
    def stop(self, actor: Actor, notebook: Notebook) -> str:
        stop_notebook(actor, notebook)
        return f"{notebook} is being stopped."
