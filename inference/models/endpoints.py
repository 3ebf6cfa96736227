from decimal import Decimal
from typing import ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django_scopes import ScopedManager

from federation.models import Cluster
from tenants.models import Project, Tenant, User
from tenants.tiers import TIER_CHOICES

validate_name = RegexValidator(
    r"\A[A-Za-z0-9]([A-Za-z0-9._:/-]*[A-Za-z0-9])?\Z", "Use letters and digits, with . _ : / or - between."
)


def _between(least: int, most: int) -> list[MinValueValidator | MaxValueValidator]:
    return [MinValueValidator(least), MaxValueValidator(most)]


def _cost(what: str) -> "models.DecimalField[Decimal, Decimal]":
    return models.DecimalField(
        max_digits=7,
        decimal_places=3,
        default=Decimal(1),
        validators=[MinValueValidator(0)],
        help_text=f"Budget units for each {what} token.",
    )


class Endpoint(models.Model):
    """A model or a service behind the gateway. With a project it is that tenant's alone."""

    class Kind(models.TextChoices):
        MODEL = "model"
        SERVICE = "service"

    class Engine(models.TextChoices):
        LLAMA_CPP = "llama.cpp", "llama.cpp"
        VLLM = "vllm", "vLLM"

    class Task(models.TextChoices):
        GENERATE = "generate"
        EMBED = "embed"

    class Serving(models.TextChoices):
        ON_DEMAND = "on-demand", "On demand"
        ALWAYS_ON = "always-on", "Always on"

    class Runtime(models.TextChoices):
        SLURM = "slurm"
        KUBERNETES = "kubernetes"

    class State(models.TextChoices):
        INSPECTING = "inspecting"  # its config has yet to be read
        UNLOADED = "unloaded"
        LOADING = "loading"
        READY = "ready"
        FAILING = "failing"

    kind = models.CharField(max_length=10, choices=Kind, default=Kind.MODEL)
    name = models.CharField(max_length=100, validators=[validate_name])
    description = models.CharField(max_length=300, blank=True)

    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="+")
    project = models.ForeignKey(Project, models.PROTECT, null=True, blank=True, related_name="endpoints")
    user = models.ForeignKey(
        User, models.PROTECT, null=True, blank=True, related_name="+", help_text="Its replicas run as them."
    )
    private = models.BooleanField(default=False, help_text="Its tenant made it, and manages it.")
    public = models.BooleanField(default=False, help_text="Every tenant may use it.")
    tenants = models.ManyToManyField(Tenant, blank=True, related_name="+", help_text="Who else may use it.")

    source = models.CharField(max_length=500, blank=True, help_text="A Hugging Face repository, or a folder.")
    revision = models.CharField(max_length=100, blank=True, help_text="A branch, tag or commit on the hub.")
    file = models.CharField(max_length=300, blank=True, help_text="Which of the source's GGUF files to load.")
    engine = models.CharField(max_length=10, choices=Engine, blank=True)
    task = models.CharField(max_length=10, choices=Task, default=Task.GENERATE)
    image = models.CharField(max_length=500, blank=True, help_text="A container image to run in.")
    arguments = models.JSONField(default=list, blank=True, help_text="More arguments for the engine.")
    anatomy = models.JSONField(default=dict, blank=True, help_text="What its config says about its size.")

    url = models.CharField("URL", max_length=500, blank=True, help_text="Of an engine that already runs.")
    url_model = models.CharField("name at the URL", max_length=200, blank=True)
    url_secret = models.CharField(
        max_length=60,
        blank=True,
        validators=[RegexValidator(r"\A[A-Z0-9_]+\Z", "Use capitals, digits and underscores.")],
        help_text="NAME, if the gateway has that engine's key in MOORAGE_ENGINE_KEY_NAME.",
    )

    job = models.JSONField(default=dict, blank=True, help_text="A service's command, and what it needs.")
    stateful = models.BooleanField(
        default=False, db_default=False, help_text="It never has two replicas, and keeps a state folder."
    )
    state_folder = models.CharField(max_length=400, blank=True, default="", db_default="", editable=False)

    runtime = models.CharField(
        max_length=10,
        choices=Runtime,
        default=Runtime.SLURM,
        db_default=Runtime.SLURM.value,
        help_text="With Kubernetes, it needs an image, and runs on the nodes that are lent to its project.",
    )
    serving = models.CharField(max_length=10, choices=Serving, default=Serving.ON_DEMAND)
    tier = models.CharField(max_length=12, choices=TIER_CHOICES, blank=True, help_text="Of its minimum.")
    cluster = models.ForeignKey(Cluster, models.PROTECT, null=True, blank=True, related_name="+")
    gpu_model = models.CharField("GPU model", max_length=60, blank=True)
    min_replicas = models.PositiveSmallIntegerField(default=0, validators=_between(0, 256))
    max_replicas = models.PositiveSmallIntegerField(default=1, validators=_between(1, 256))
    idle_seconds = models.PositiveIntegerField(
        default=300, validators=_between(1, 7 * 86400), help_text="Unused for this long, a replica stops."
    )
    start_seconds = models.PositiveIntegerField(
        default=900, validators=_between(1, 6 * 3600), help_text="A replica that isn't ready by then stops."
    )
    first_token_ms = models.PositiveIntegerField(
        default=2000, validators=_between(1, 600_000), help_text="Slower than this, a replica is added."
    )

    context = models.PositiveIntegerField(
        null=True, blank=True, validators=_between(16, 100_000_000), help_text="Tokens in one request."
    )
    concurrency = models.PositiveIntegerField(
        default=4, validators=_between(1, 100_000), help_text="Requests at once, on each replica."
    )
    queue = models.PositiveIntegerField(
        default=1000, validators=_between(1, 100_000), help_text="Requests that may wait, in each gateway."
    )
    input_cost = _cost("input")
    output_cost = _cost("output")

    state = models.CharField(max_length=10, choices=State, default=State.UNLOADED)
    reason = models.TextField(blank=True)
    ready_replicas = models.PositiveSmallIntegerField(default=0)
    # What the autoscaler remembers.
    wanted_replicas = models.PositiveSmallIntegerField(default=0, editable=False)
    scaled_at = models.DateTimeField(null=True, editable=False)
    used_at = models.DateTimeField(null=True, editable=False, help_text="Kept here in case Redis forgets.")
    needed_at = models.DateTimeField(null=True, editable=False, help_text="When one fewer was last too few.")
    failures = models.PositiveIntegerField(default=0, editable=False, help_text="In a row.")
    failure = models.TextField(blank=True, editable=False, help_text="The last. It may be for staff alone.")
    retry_at = models.DateTimeField(null=True, editable=False)

    created_at = models.DateTimeField(auto_now_add=True)
    retired_at = models.DateTimeField(null=True, blank=True)

    objects: ClassVar[models.Manager[Self]] = ScopedManager(tenant="tenant")
    # A shared endpoint is no tenant's. What a member may see of these is for `reading.catalogue` to say.
    unscoped: ClassVar[models.Manager["Endpoint"]] = models.Manager()

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["name"], condition=models.Q(private=False, retired_at=None), name="model_name"
            ),
            models.UniqueConstraint(
                fields=["tenant", "name"],
                condition=models.Q(kind="model", retired_at=None),
                name="model_name_in_tenant",
            ),
            models.UniqueConstraint(
                fields=["project", "name"],
                condition=models.Q(kind="service", retired_at=None),
                name="service_name_in_project",
            ),
            models.CheckConstraint(
                condition=models.Q(project=None, tenant=None, private=False, kind="model")
                | models.Q(project__isnull=False, tenant__isnull=False, public=False),
                name="endpoint_is_shared_or_one_tenants",
            ),
            models.CheckConstraint(
                condition=models.Q(url="") | models.Q(private=False), name="only_staff_name_a_url"
            ),
            models.CheckConstraint(
                condition=models.Q(min_replicas__lte=models.F("max_replicas")), name="min_within_max_replicas"
            ),
            models.CheckConstraint(
                condition=models.Q(stateful=False)
                | (models.Q(kind="service", max_replicas=1) & ~models.Q(state_folder="")),
                name="stateful_is_one_service_with_a_folder",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def in_folder(self) -> bool:
        return self.source.startswith("/")

    @property
    def on_kubernetes(self) -> bool:
        return self.runtime == self.Runtime.KUBERNETES

    @property
    def uninspected(self) -> bool:
        return self.kind == self.Kind.MODEL and not self.url and not self.anatomy
