"""What the API takes for each kind of request."""

from typing import Any

from rest_framework import serializers

from inference.windows import MOST_UNITS, Per
from scheduling.models import Period
from tenants.api.inputs import Input, Moment
from tenants.models.approvals import Kind

MOST = 10**9


class KindInput(serializers.Serializer[Any]):
    kind = serializers.ChoiceField(Kind.values)


class AskInput(Input):
    reason = serializers.CharField(max_length=2000, help_text="What it is for.")


class ProjectAskInput(AskInput):
    kind = serializers.ChoiceField([Kind.PROJECT.value])
    name = serializers.CharField(max_length=150)
    slug = serializers.CharField(required=False, max_length=40, help_text="By default, made from its name.")
    description = serializers.CharField(required=False, allow_blank=True, max_length=2000)
    expires_at = Moment(required=False, help_text="By default, never.")


class QuotaAskInput(AskInput):
    kind = serializers.ChoiceField([Kind.QUOTA.value])
    project = serializers.CharField(required=False, help_text="An owner leaves it out for the whole tenant.")
    institution = serializers.CharField(required=False, max_length=40, help_text="Owners only.")
    gpus = serializers.IntegerField(required=False, min_value=0, max_value=MOST, help_text="At once.")
    gpu_hours = serializers.DecimalField(14, 4, required=False, min_value=0, help_text="In each `per`.")
    per = serializers.ChoiceField(Period.values, required=False)
    gpu_model = serializers.CharField(required=False, max_length=60)
    cluster = serializers.CharField(required=False, max_length=60)


class InProjectInput(AskInput):
    project = serializers.CharField()


class BudgetAskInput(InProjectInput):
    kind = serializers.ChoiceField([Kind.BUDGET.value])
    per = serializers.ChoiceField([per.value for per in Per])
    units = serializers.IntegerField(min_value=0, max_value=MOST_UNITS)


class ReservationAskInput(InProjectInput):
    kind = serializers.ChoiceField([Kind.RESERVATION.value])
    gpus = serializers.IntegerField(min_value=1, max_value=MOST, help_text="Rounded up to whole nodes.")
    gpu_model = serializers.CharField(max_length=60)
    starts = Moment(required=False, help_text="By default, on approval.")
    ends = Moment()
    cluster = serializers.CharField(required=False, max_length=60)
    name = serializers.CharField(required=False, max_length=200)


class ModelAskInput(InProjectInput):
    kind = serializers.ChoiceField([Kind.MODEL.value])
    model = serializers.CharField(max_length=100, help_text="The name of a shared model.")


class StorageAskInput(InProjectInput):
    kind = serializers.ChoiceField([Kind.STORAGE.value])
    volume = serializers.CharField(max_length=40)
    gigabytes = serializers.IntegerField(min_value=1, max_value=MOST, help_text="The whole quota.")


class RenewalAskInput(InProjectInput):
    kind = serializers.ChoiceField([Kind.RENEWAL.value])
    expires_at = Moment()


INPUTS: dict[str, type[AskInput]] = {
    Kind.PROJECT.value: ProjectAskInput,
    Kind.QUOTA.value: QuotaAskInput,
    Kind.BUDGET.value: BudgetAskInput,
    Kind.RESERVATION.value: ReservationAskInput,
    Kind.MODEL.value: ModelAskInput,
    Kind.STORAGE.value: StorageAskInput,
    Kind.RENEWAL.value: RenewalAskInput,
}
