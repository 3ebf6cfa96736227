"""What a workload looks like."""

from collections import Counter
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from scheduling.api.moves import MoveSerializer
from scheduling.models import Attempt, Cause, Run, Workload


class OrNull(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, **options)

    def to_representation(self, value: str) -> Any:
        return value or None


class RunSerializer(serializers.ModelSerializer[Run]):
    seconds = serializers.IntegerField(source="metered_seconds")

    class Meta:
        model = Run
        fields = ["slurm_job_id", "task", "state", "gpus", "started_at", "ended_at", "seconds"]


class VerdictSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    gpu_model = OrNull()
    fits = serializers.BooleanField(help_text="It could run there some time.")
    chosen = serializers.BooleanField()
    score = serializers.FloatField(allow_null=True, help_text="Of those that were weighed, the lowest wins.")
    reason = serializers.CharField()


class AttemptSerializer(serializers.ModelSerializer[Attempt]):
    cluster = serializers.CharField(source="cluster.name")
    cause = OrNull()
    nodes = serializers.ListField(child=serializers.CharField())
    tasks = serializers.SerializerMethodField(
        help_text="How many of an array's started tasks are in each state."
    )

    class Meta:
        model = Attempt
        fields = [
            *("number", "cluster", "slurm_job_id", "state", "reason", "cause", "exit_code"),
            *("gpu_model", "unix_user", "directory", "nodes", "tasks", "started_at", "ended_at"),
        ]

    def get_tasks(self, attempt: Attempt) -> dict[str, int]:
        return Counter(state for _, state in attempt.tasks.values())


class NeedSerializer(serializers.ModelSerializer[Workload]):
    gpu_model = OrNull()
    array = OrNull()

    class Meta:
        model = Workload
        fields = ["gpus", "nodes", "gpu_model", "minutes", "array"]


class FiltersSerializer(serializers.Serializer[Any]):
    gpu_memory = serializers.IntegerField(source="gpu_memory_gb", allow_null=True)
    gpu_vendor = OrNull(source="vendor")
    precision = OrNull()
    region = OrNull()
    volumes = serializers.ListField(child=serializers.CharField(), default=list)


class WorkloadSerializer(serializers.ModelSerializer[Workload]):
    tenant = serializers.CharField(source="project.tenant.slug")
    project = serializers.CharField(source="project.slug")
    user = serializers.EmailField(source="user.email", allow_null=True)
    cluster = serializers.CharField(source="cluster.name", allow_null=True)
    cause = OrNull(help_text=", ".join(Cause.values))
    request = NeedSerializer(source="*")
    notes = serializers.ListField(child=serializers.CharField())
    attempts = AttemptSerializer(many=True)
    movable = OrNull(help_text=", ".join(Workload.Movable.values))
    moves = MoveSerializer(many=True)
    needs = FiltersSerializer(source="demands")
    deadline_at_risk = serializers.BooleanField()
    state_volume = serializers.CharField(
        source="state_volume.name",
        allow_null=True,
        help_text="Without one, it restarts elsewhere from nothing.",
    )

    class Meta:
        model = Workload
        fields = [
            *("id", "name", "tenant", "project", "user", "origin", "tier", "state", "reason", "cause"),
            *("exit_code", "cluster", "slurm_job_id", "request", "notes", "attempts"),
            *("kind", "needs", "reservation", "failover", "cross_vendor", "state_volume", "movable", "moves"),
            *("estimated_start", "deadline", "deadline_at_risk"),
            *("created_at", "started_at", "ended_at"),
        ]


class PreviewSerializer(WorkloadSerializer):
    """A workload that was not queued. `context["draft"]` has the rest."""

    id = serializers.SerializerMethodField()
    fits = serializers.SerializerMethodField()
    reason = serializers.SerializerMethodField()
    cluster = serializers.SerializerMethodField()  # type: ignore[assignment]
    verdicts = serializers.SerializerMethodField()

    class Meta(WorkloadSerializer.Meta):
        fields = [*WorkloadSerializer.Meta.fields, "fits", "verdicts"]

    def get_id(self, _workload: Workload) -> str | None:
        return None

    def get_fits(self, _workload: Workload) -> bool:
        return not self.context["draft"].refusal

    def get_reason(self, _workload: Workload) -> str:
        return self.context["draft"].outlook

    def get_cluster(self, _workload: Workload) -> str | None:
        return self.context["draft"].cluster

    @extend_schema_field(VerdictSerializer(many=True))
    def get_verdicts(self, _workload: Workload) -> object:
        return VerdictSerializer(self.context["draft"].verdicts, many=True).data


class OutputSerializer(serializers.Serializer[Any]):
    text = serializers.CharField()
    offset = serializers.IntegerField(help_text="Where the text starts, in bytes.")
    next_offset = serializers.IntegerField()
    size = serializers.IntegerField()
    attempt = serializers.IntegerField(allow_null=True)
    task = serializers.IntegerField(allow_null=True)
    file = serializers.CharField(help_text="When this changes, start again from offset 0.")
    has_stderr = serializers.BooleanField(help_text="Whether errors go to a file of their own.")
    complete = serializers.BooleanField(help_text="The workload has ended, and nothing follows.")
