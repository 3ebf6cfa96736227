"""What a member tells the federation that it has joined. It is checked as it is read."""

from typing import Any

from rest_framework import serializers

from federation.slurm.errors import Unreadable

MOST_GPUS = 100_000
MOST_FEDERATIONS = 10_000
MOST_KEYS = 2000


def _count(help_text: str = "", *, least: int = 0, most: int = MOST_GPUS) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=least, max_value=most, help_text=help_text)


def _text(most: int, help_text: str = "") -> serializers.CharField:
    return serializers.CharField(allow_blank=True, max_length=most, help_text=help_text)


def identity(help_text: str = "") -> serializers.RegexField:
    return serializers.RegexField(r"^[0-9a-f]{32}$", help_text=help_text)


def _model(*, blank: bool = False) -> serializers.RegexField:
    return serializers.RegexField(r"^[^\s/]+$", max_length=60, allow_blank=blank)


class OfferedCardSerializer(serializers.Serializer[Any]):
    name = _text(60)
    vendor = _text(10)
    memory_gb = _count(most=30_000)
    compute_capability = _text(10)
    precisions = serializers.ListField(child=_text(10), max_length=20)
    island = _count(least=1, most=30_000)


class OfferedPoolSerializer(serializers.Serializer[Any]):
    gpu_model = _model()
    card = OfferedCardSerializer()
    gpus = _count("The most that the contract and its quotas let run at once.", least=1)
    free = _count("Of those, how many could be had now.")
    idle = _count("Of those, how many reclaimable work could have.")
    reserved = _count("The most that one guaranteed job can have.")
    reserved_free = _count("The most that one could have now.")
    burst = _count("The most that one flexible job can have.")
    node_gpus = _count("Of the largest node, as are the next two.", least=1)
    node_cpus = _count(least=1)
    node_memory_mb = _count(most=2**31)
    pyxis = serializers.BooleanField()


class OfferedMinutesSerializer(serializers.Serializer[Any]):
    guaranteed = _count(most=2**31)
    flexible = _count(most=2**31)
    reclaimable = _count(most=2**31)


class OfferSerializer(serializers.Serializer[Any]):
    identity = identity("This Moorage's own, which never changes.")
    reaches = serializers.ListField(
        child=serializers.RegexField(r"^[0-9a-f]{32}$"),
        max_length=MOST_FEDERATIONS,
        help_text="The identities of its members, of theirs, and so on.",
    )
    tenant = _text(40)
    project = _text(40)
    closed = _text(1000, "Why no work may start just now. Empty if it may.")
    gpus = _count("At once, of all models together.", most=2**31)
    free = _count(most=2**31)
    minutes = OfferedMinutesSerializer(help_text="Each tier's longest time limit.")
    pools = serializers.ListField(child=OfferedPoolSerializer(), max_length=100)


class TakenRunSerializer(serializers.Serializer[Any]):
    id = _count(most=2**62)
    slurm_job_id = _count(most=2**62)
    state = _text(20)
    gpus = _count()
    gpu_model = _model(blank=True)
    cpus = _count("Only for a run that has no GPUs.", most=10**8)
    seconds = _count("That are in the ledger so far.", most=10**9)
    started_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)


class TakenWorkSerializer(serializers.Serializer[Any]):
    id = serializers.RegexField(r"^[0-9a-z]+$", max_length=40)
    key = _text(220)
    state = _text(20)
    reason = _text(1000)
    cause = _text(20)
    exit_code = serializers.IntegerField(allow_null=True, min_value=-(2**31), max_value=2**31 - 1)
    cancelled = serializers.BooleanField(help_text="It has been told to stop, and may not have yet.")
    gpus_held = _count()
    started_at = serializers.DateTimeField(allow_null=True)
    ended_at = serializers.DateTimeField(allow_null=True)
    runs = TakenRunSerializer(many=True)


class TakenSerializer(serializers.Serializer[Any]):
    identity = identity()
    workloads = TakenWorkSerializer(many=True)


class AcceptedSerializer(serializers.Serializer[Any]):
    id = serializers.RegexField(r"^[0-9a-z]+$", max_length=40)


class PieceSerializer(serializers.Serializer[Any]):
    text = serializers.JSONField()  # a log may hold NULs, which a CharField refuses
    offset = _count(most=2**62)
    next_offset = _count(most=2**62)
    size = _count(most=2**62)
    file = _text(10_000)
    has_stderr = serializers.BooleanField()
    complete = serializers.BooleanField()

    def validate_text(self, text: object) -> str:
        if not isinstance(text, str):
            raise serializers.ValidationError("It is not text.")
        return text.encode(errors="replace").decode()


def checked(form: type[serializers.Serializer[Any]], answer: object) -> Any:
    """A field that a later release adds is dropped."""
    serializer = form(data=answer)
    if not serializer.is_valid():
        raise Unreadable(f"Its answer can't be understood, in: {', '.join(serializer.errors)}")
    return serializer.validated_data
