"""What a request to submit looks like."""

import shlex
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from scheduling.submission import CHOICES
from tenants.api.inputs import Input
from tenants.tiers import TIER_CHOICES

KEY_LENGTH = 200


@extend_schema_field({"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]})
class Command(serializers.CharField):
    def to_internal_value(self, data: Any) -> str:
        if isinstance(data, list) and all(isinstance(word, str) for word in data):
            data = shlex.join(data)
        return super().to_internal_value(data)


def _text(help_text: str = "", most: int = 4000) -> serializers.CharField:
    return serializers.CharField(required=False, allow_blank=True, max_length=most, help_text=help_text)


def _count(help_text: str = "") -> serializers.IntegerField:
    return serializers.IntegerField(required=False, allow_null=True, help_text=help_text)


class SubmissionInput(Input):
    project = serializers.CharField()
    script = serializers.CharField(
        required=False, trim_whitespace=False, help_text="An sbatch script, unchanged."
    )
    command = Command(
        required=False, help_text="Instead of a script: a line for bash, or a list of arguments."
    )
    name = _text(most=200)
    default_name = _text("Used when neither `name` nor the script gives one.")
    tier = serializers.ChoiceField(TIER_CHOICES, required=False)
    kind = serializers.ChoiceField(
        CHOICES["kind"], required=False, help_text="Sweeps and notebooks go to the cheapest card that fits."
    )
    cluster = _text("Binds it at once. Without one, Moorage chooses.")
    region = _text("Where it has to run.", 40)
    volumes = serializers.ListField(child=serializers.CharField(), required=False, max_length=100)
    reservation = _text("The id of one of the project's.", 40)
    deadline = _text("When it should have ended: an ISO 8601 time, or such as now+6hours.", 60)
    failover = serializers.ChoiceField(
        CHOICES["failover"], required=False, help_text="Where it may start again if its cluster is lost."
    )
    cross_vendor = serializers.BooleanField(
        required=False, help_text="It may restart on another vendor's GPUs."
    )
    movable = serializers.ChoiceField(
        CHOICES["movable"], required=False, help_text="How its program takes part in a move to other nodes."
    )
    gpus = _count("In total. 0 makes it a CPU-only job.")
    gpu_model = _text(most=60)
    gpu_memory = _count("GB on each GPU, at least.")
    gpu_vendor = serializers.ChoiceField(CHOICES["gpu_vendor"], required=False)
    precision = serializers.ChoiceField(CHOICES["precision"], required=False)
    nodes = _count()
    cpus = _count("For each task.")
    memory = _text("For each node, such as 64G.")
    time = _text("As for sbatch: minutes, H:MM:SS or D-HH.")
    array = _text("As for sbatch, such as 0-9%2.")
    dependency = _text("As for sbatch, with workloads' ids: afterok:ID.")
    directory = _text("The working directory on the cluster. By default, the workload's own folder.")
    container_image = _text("For Pyxis.")
    container_mounts = _text()
    environment = serializers.DictField(
        child=serializers.CharField(allow_blank=True, trim_whitespace=False), required=False
    )
    notify = serializers.BooleanField(required=False, help_text="Send an email when it ends.")
    idempotency_key = _text("The same as the Idempotency-Key header.", KEY_LENGTH)


class BulkInput(Input):
    workloads = SubmissionInput(many=True, allow_empty=False)
