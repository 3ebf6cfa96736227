from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminSelectWidget

from federation.actions.gpus import DESCRIPTION, describe_gpu_model, map_gpu_model
from federation.catalogue import CARDS, Precision
from federation.models import GpuModel, Node
from tenants.access import Actor
from tenants.admin.base import ActionAdmin, ActionForm
from tenants.admin.cells import NOTHING, badge, link, list_url
from tenants.errors import Refused

FACTS = ["status", "card_title", "memory", "capability", "fast_precisions", "mig_profiles", "nodes"]


class GpuModelForm(ActionForm):
    mapped_to = forms.ChoiceField(label="Card", required=False, widget=UnfoldAdminSelectWidget)
    precisions = forms.MultipleChoiceField(
        choices=[(p.value, p.value) for p in Precision],
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
    )

    class Meta:
        help_texts = {"memory_gb": "Of one GPU. Set it to 0 to drop the description."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        slices = (f"{card.family}-{profile}" for card in CARDS.values() for profile in card.mig_profiles)
        titles = {"": "None chosen"} | {name: card.title for name, card in CARDS.items()}
        titles |= {name: name for name in (*slices, self.instance.mapped_to) if name not in titles}
        field = self.fields["mapped_to"]
        assert isinstance(field, forms.ChoiceField)
        field.choices = list(titles.items())


class StandingFilter(admin.SimpleListFilter):
    title = parameter_name = "standing"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(word, word.capitalize()) for word in ("unknown", "recognised", "mapped", "described")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[GpuModel]) -> QuerySet[GpuModel]:
        if not self.value():
            return queryset
        return queryset.filter(pk__in=[model.pk for model in queryset if model.standing == self.value()])


@admin.register(GpuModel)
class GpuModelAdmin(ActionAdmin):
    form = GpuModelForm
    list_display = ["name", "cluster", "status", "card_title", "memory", "capability", "fast_precisions"]
    list_select_related = ["cluster"]
    list_filter = [StandingFilter, "cluster"]
    search_fields = ["name", "mapped_to"]
    fieldsets = [
        (None, {"fields": ["name", "cluster", *FACTS]}),
        ("Say which card it is", {"fields": ["mapped_to"]}),
        ("Or describe one that the catalogue lacks", {"fields": DESCRIPTION}),
    ]
    readonly_fields = ["name", "cluster", *FACTS]

    @admin.display(description="standing")
    def status(self, model: GpuModel) -> str:
        return badge(model.standing)

    @admin.display(description="taken to be")
    def card_title(self, model: GpuModel) -> str:
        return model.card.title or NOTHING

    def memory(self, model: GpuModel) -> str:
        return f"{model.card.memory_gb} GB" if model.card.memory_gb else NOTHING

    @admin.display(description="compute capability")
    def capability(self, model: GpuModel) -> str:
        return model.card.compute_capability or NOTHING

    @admin.display(description="precisions")
    def fast_precisions(self, model: GpuModel) -> str:
        return ", ".join(p for p in Precision if p in model.card.precisions) or NOTHING

    @admin.display(description="MIG profiles")
    def mig_profiles(self, model: GpuModel) -> str:
        return ", ".join(model.card.mig_profiles) or NOTHING

    @admin.display(description="see its")
    def nodes(self, model: GpuModel) -> str:
        return link(list_url(Node, cluster__id__exact=model.cluster_id, gpu_model=model.name), "Nodes")

    def update(self, actor: Actor, form: ActionForm, formsets: Sequence[Any]) -> None:
        model, given = form.instance, form.cleaned_data
        rewritten = form.edits.keys() & set(DESCRIPTION)
        if given["mapped_to"] and given["memory_gb"] and rewritten:
            raise Refused("Choose a card or describe one, but not both.", "mapped_to")
        if not given["mapped_to"] and (given["memory_gb"] or (rewritten and not model.memory_gb)):
            describe_gpu_model(actor, model.cluster, model.name, **{n: given[n] for n in DESCRIPTION})
        else:
            map_gpu_model(actor, model.cluster, model.name, given["mapped_to"])
