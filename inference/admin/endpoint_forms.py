from typing import Any

from django import forms
from unfold.widgets import (
    UnfoldAdminIntegerFieldWidget,
    UnfoldAdminSelectMultipleWidget,
    UnfoldAdminSelectWidget,
    UnfoldAdminTextareaWidget,
)

from federation.models import Cluster
from inference.models import Endpoint
from tenants.admin.base import ActionForm
from tenants.errors import Refused
from tenants.models import Tenant
from tenants.tiers import TIER_CHOICES

AUDIENCE = ("public", "tenants", "project")


class Lines(forms.CharField):
    """A list, with an item on each line."""

    def prepare_value(self, value: object) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def to_python(self, value: str | None) -> Any:
        return [line.strip() for line in (value or "").splitlines() if line.strip()]

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.to_python(self.prepare_value(initial)) != self.to_python(data)


class OptionalJson(forms.JSONField):
    def prepare_value(self, value: object) -> str:
        return "" if value is None else super().prepare_value(value)


class MoveForm(forms.Form):
    to = forms.ModelChoiceField(
        Cluster.objects.filter(membership=Cluster.Membership.OPEN), widget=UnfoldAdminSelectWidget
    )


class EndpointForm(ActionForm):
    arguments = Lines(
        required=False,
        widget=UnfoldAdminTextareaWidget({"rows": 2}),
        help_text="More arguments for the engine, one on each line.",
    )
    config = OptionalJson(
        required=False,
        widget=UnfoldAdminTextareaWidget({"rows": 2}),
        help_text="The text of its config.json, if that can't be read. Only the model's size is kept.",
    )
    tenants = forms.ModelMultipleChoiceField(
        Tenant.objects.all(),
        required=False,
        widget=UnfoldAdminSelectMultipleWidget,
        help_text="Those that may use it while it isn't public.",
    )

    tier = forms.ChoiceField(
        choices=[("", "Moorage chooses"), *TIER_CHOICES],
        required=False,
        widget=UnfoldAdminSelectWidget,
        help_text="Of its minimum.",
    )

    runtime = forms.ChoiceField(
        choices=Endpoint.Runtime.choices,
        required=False,
        widget=UnfoldAdminSelectWidget,
        help_text="With Kubernetes, it needs an image, and runs on the nodes that are lent to its project.",
    )

    class Meta:
        labels = {"url_secret": "Name of its key", "first_token_ms": "First token, in ms"}
        help_texts = {
            "project": "With one, it is for that project's tenant alone, and runs on that tenant's contract.",
            "context": "Tokens in one request. If it is empty, Moorage chooses.",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A declared field that this endpoint's page doesn't show would count as emptied.
        self.fields = {
            name: field for name, field in self.fields.items() if name in (self._meta.fields or ())
        }

    def clean_runtime(self) -> str:
        return self.cleaned_data["runtime"] or self.instance.runtime

    @property
    def settings(self) -> dict[str, Any]:
        """Those that were edited, as the actions take them."""
        edits = {name: value for name, value in self.edits.items() if name not in AUDIENCE}
        if "cluster" in edits:
            edits["cluster"] = edits["cluster"].name if edits["cluster"] else ""
        if "context" in edits:
            edits["context"] = edits["context"] or 0
        return edits

    @property
    def audience(self) -> dict[str, Any]:
        given = {name: self.cleaned_data[name] for name in AUDIENCE if name in self.fields}
        if sum(map(bool, given.values())) > 1:
            raise Refused("Choose one: make it public, list its tenants, or pin it to a project.", "public")
        return given


class NewEndpointForm(EndpointForm):
    concurrency = forms.IntegerField(
        required=False,
        widget=UnfoldAdminIntegerFieldWidget,
        help_text="Requests at once on each replica, or in all at a URL. If it is empty, Moorage chooses.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["concurrency"] = None
