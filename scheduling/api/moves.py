"""What a move looks like, and a request for one."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from scheduling.models import Move
from scheduling.progress import phases_seen
from tenants.api.inputs import Input


class MoveInput(Input):
    to = serializers.CharField(
        required=False,
        allow_blank=True,
        max_length=100,
        help_text="A cluster. Without one, where there is room.",
    )
    cross_vendor = serializers.BooleanField(
        required=False, help_text="A checkpoint may go to another vendor's GPUs, from now on."
    )


class MovePhaseSerializer(serializers.Serializer[Any]):
    phase = serializers.CharField()
    at = serializers.DateTimeField(help_text="When it began.")


class MoveSerializer(serializers.ModelSerializer[Move]):
    to = serializers.CharField(source="to.name")
    phases = serializers.SerializerMethodField(help_text="Those that were seen. A short one may not be.")
    encrypted = serializers.SerializerMethodField(help_text="Null unless it has a stream of its own.")
    transport = serializers.SerializerMethodField(help_text="Its stream's: tcp or rdma. Null until known.")

    class Meta:
        model = Move
        fields = [
            *("id", "method", "trigger", "why", "to", "phase", "phases", "reason"),
            *("state_bytes", "sent_bytes", "pause_bytes", "rounds", "pause_seconds", "encrypted"),
            *("transport", "created_at", "ended_at"),
        ]

    def get_fields(self) -> dict[str, Any]:
        fields = list(super().get_fields().items())
        fields.insert(
            self.Meta.fields.index("to"), ("from", serializers.CharField(source="source.cluster.name"))
        )
        return dict(fields)

    def get_encrypted(self, move: Move) -> bool | None:
        return move.encrypted if move.streams else None

    def get_transport(self, move: Move) -> str | None:
        return move.transport or None

    @extend_schema_field(MovePhaseSerializer(many=True))
    def get_phases(self, move: Move) -> object:
        moment = self.fields["created_at"].to_representation
        return [{"phase": phase.value, "at": moment(at)} for phase, at in phases_seen(move)]
