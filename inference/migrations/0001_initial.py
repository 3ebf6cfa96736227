from decimal import Decimal

import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("federation", "0002_initial"),
        ("scheduling", "0003_kept_workloads"),
        ("tenants", "0004_house"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Endpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("model", "Model"), ("service", "Service")], default="model", max_length=10
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9]([A-Za-z0-9._:/-]*[A-Za-z0-9])?\\Z",
                                "Use letters and digits, with . _ : / or - between.",
                            )
                        ],
                    ),
                ),
                ("description", models.CharField(blank=True, max_length=300)),
                (
                    "private",
                    models.BooleanField(default=False, help_text="Its tenant made it, and manages it."),
                ),
                ("public", models.BooleanField(default=False, help_text="Every tenant may use it.")),
                (
                    "source",
                    models.CharField(
                        blank=True, help_text="A Hugging Face repository, or a folder.", max_length=500
                    ),
                ),
                (
                    "revision",
                    models.CharField(
                        blank=True, help_text="A branch, tag or commit on the hub.", max_length=100
                    ),
                ),
                (
                    "file",
                    models.CharField(
                        blank=True, help_text="Which of the source's GGUF files to load.", max_length=300
                    ),
                ),
                (
                    "engine",
                    models.CharField(
                        blank=True, choices=[("llama.cpp", "llama.cpp"), ("vllm", "vLLM")], max_length=10
                    ),
                ),
                (
                    "task",
                    models.CharField(
                        choices=[("generate", "Generate"), ("embed", "Embed")],
                        default="generate",
                        max_length=10,
                    ),
                ),
                (
                    "image",
                    models.CharField(
                        blank=True, help_text="An Enroot image that has the engine.", max_length=500
                    ),
                ),
                (
                    "arguments",
                    models.JSONField(blank=True, default=list, help_text="More arguments for the engine."),
                ),
                (
                    "anatomy",
                    models.JSONField(
                        blank=True, default=dict, help_text="What its config says about its size."
                    ),
                ),
                (
                    "url",
                    models.CharField(
                        blank=True,
                        help_text="Of an engine that already runs.",
                        max_length=500,
                        verbose_name="URL",
                    ),
                ),
                ("url_model", models.CharField(blank=True, max_length=200, verbose_name="name at the URL")),
                (
                    "url_secret",
                    models.CharField(
                        blank=True,
                        help_text="NAME, if the gateway has that engine's key in MOORAGE_ENGINE_KEY_NAME.",
                        max_length=60,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Z0-9_]+\\Z", "Use capitals, digits and underscores."
                            )
                        ],
                    ),
                ),
                (
                    "job",
                    models.JSONField(
                        blank=True, default=dict, help_text="A service's command, and what it needs."
                    ),
                ),
                (
                    "serving",
                    models.CharField(
                        choices=[("on-demand", "On demand"), ("always-on", "Always on")],
                        default="on-demand",
                        max_length=10,
                    ),
                ),
                (
                    "tier",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("guaranteed", "Guaranteed"),
                            ("flexible", "Flexible"),
                            ("reclaimable", "Reclaimable"),
                        ],
                        help_text="Of its minimum.",
                        max_length=12,
                    ),
                ),
                ("gpu_model", models.CharField(blank=True, max_length=60, verbose_name="GPU model")),
                (
                    "min_replicas",
                    models.PositiveSmallIntegerField(
                        default=0,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(256),
                        ],
                    ),
                ),
                (
                    "max_replicas",
                    models.PositiveSmallIntegerField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(256),
                        ],
                    ),
                ),
                (
                    "idle_seconds",
                    models.PositiveIntegerField(
                        default=300,
                        help_text="Unused for this long, a replica stops.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(604800),
                        ],
                    ),
                ),
                (
                    "start_seconds",
                    models.PositiveIntegerField(
                        default=900,
                        help_text="A replica that isn't ready by then stops.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(21600),
                        ],
                    ),
                ),
                (
                    "first_token_ms",
                    models.PositiveIntegerField(
                        default=2000,
                        help_text="Slower than this, a replica is added.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(600000),
                        ],
                    ),
                ),
                (
                    "context",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Tokens in one request.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(16),
                            django.core.validators.MaxValueValidator(100000000),
                        ],
                    ),
                ),
                (
                    "concurrency",
                    models.PositiveIntegerField(
                        default=4,
                        help_text="Requests at once, on each replica.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(100000),
                        ],
                    ),
                ),
                (
                    "queue",
                    models.PositiveIntegerField(
                        default=1000,
                        help_text="Requests that may wait, in each gateway.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(100000),
                        ],
                    ),
                ),
                (
                    "input_cost",
                    models.DecimalField(
                        decimal_places=3,
                        default=Decimal("1"),
                        help_text="Budget units for each input token.",
                        max_digits=7,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "output_cost",
                    models.DecimalField(
                        decimal_places=3,
                        default=Decimal("1"),
                        help_text="Budget units for each output token.",
                        max_digits=7,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("inspecting", "Inspecting"),
                            ("unloaded", "Unloaded"),
                            ("loading", "Loading"),
                            ("ready", "Ready"),
                            ("failing", "Failing"),
                        ],
                        default="unloaded",
                        max_length=10,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("ready_replicas", models.PositiveSmallIntegerField(default=0)),
                ("wanted_replicas", models.PositiveSmallIntegerField(default=0, editable=False)),
                ("scaled_at", models.DateTimeField(editable=False, null=True)),
                (
                    "used_at",
                    models.DateTimeField(
                        editable=False, help_text="Kept here in case Redis forgets.", null=True
                    ),
                ),
                (
                    "needed_at",
                    models.DateTimeField(
                        editable=False, help_text="When one fewer was last too few.", null=True
                    ),
                ),
                ("failures", models.PositiveIntegerField(default=0, editable=False, help_text="In a row.")),
                (
                    "failure",
                    models.TextField(
                        blank=True, editable=False, help_text="The last. It may be for staff alone."
                    ),
                ),
                ("retry_at", models.DateTimeField(editable=False, null=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("retired_at", models.DateTimeField(blank=True, null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="federation.cluster",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="endpoints",
                        to="tenants.project",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
                (
                    "tenants",
                    models.ManyToManyField(
                        blank=True, help_text="Who else may use it.", related_name="+", to="tenants.tenant"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        help_text="Its replicas run as them.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["name", "id"],
            },
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=100)),
                (
                    "purpose",
                    models.CharField(
                        choices=[
                            ("general", "General"),
                            ("playground", "Playground"),
                            ("service", "Service"),
                            ("evaluation", "Evaluation"),
                        ],
                        default="general",
                        max_length=10,
                    ),
                ),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                (
                    "hint",
                    models.CharField(editable=False, help_text="The key's first characters.", max_length=8),
                ),
                (
                    "only_models",
                    models.JSONField(blank=True, default=list, help_text="Empty allows all of the tenant's."),
                ),
                (
                    "requests_per_minute",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000000000),
                        ],
                    ),
                ),
                (
                    "tokens_per_minute",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000000000),
                        ],
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("expires_at", models.DateTimeField()),
                ("last_used_at", models.DateTimeField(blank=True, null=True)),
                ("revoked_at", models.DateTimeField(blank=True, null=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="keys", to="tenants.project"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        help_text="Who made it.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "workload",
                    models.ForeignKey(
                        blank=True,
                        help_text="The key ends with it.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="scheduling.workload",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Call",
            fields=[
                (
                    "id",
                    models.CharField(
                        help_text="The response's x-request-id.",
                        max_length=40,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("started_at", models.DateTimeField()),
                ("ms", models.PositiveIntegerField(help_text="From its arrival to its end.")),
                ("first_byte_ms", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("answered", "answered"),
                            ("rejected", "rejected"),
                            ("unserved", "unserved"),
                            ("broken", "broken"),
                            ("abandoned", "abandoned"),
                            ("lapsed", "lapsed"),
                        ],
                        max_length=12,
                    ),
                ),
                ("input_tokens", models.PositiveBigIntegerField()),
                ("output_tokens", models.PositiveBigIntegerField()),
                (
                    "milliunits",
                    models.PositiveBigIntegerField(help_text="What it took from the budget, in thousandths."),
                ),
                ("estimated", models.BooleanField(help_text="The engine never said what it used.")),
                (
                    "project",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.project",
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="inference.endpoint",
                    ),
                ),
                (
                    "key",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="inference.key",
                    ),
                ),
            ],
            options={
                "ordering": ["-started_at"],
            },
        ),
        migrations.CreateModel(
            name="Replica",
            fields=[
                (
                    "workload",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="replica",
                        serialize=False,
                        to="scheduling.workload",
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("starting", "Starting"),
                            ("ready", "Ready"),
                            ("draining", "Draining"),
                            ("ended", "Ended"),
                        ],
                        default="pending",
                        max_length=10,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("concurrency", models.PositiveIntegerField(help_text="What its engine was started with.")),
                (
                    "host",
                    models.CharField(
                        blank=True, help_text="Its node, or the near end of a tunnel.", max_length=255
                    ),
                ),
                ("port", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "recipe",
                    models.CharField(
                        blank=True, help_text="A digest of what it was started with.", max_length=64
                    ),
                ),
                ("phase", models.CharField(blank=True, help_text="As its runner last said.", max_length=12)),
                ("node_address", models.CharField(blank=True, max_length=255)),
                ("node_port", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "unwell_at",
                    models.DateTimeField(
                        blank=True, help_text="Since when it has not said `ready`.", null=True
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("ready_at", models.DateTimeField(blank=True, null=True)),
                (
                    "drained_at",
                    models.DateTimeField(blank=True, help_text="When it left the routes.", null=True),
                ),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "endpoint",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="replicas",
                        to="inference.endpoint",
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
            },
        ),
        migrations.CreateModel(
            name="Spending",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hour", models.DateTimeField()),
                ("calls", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("milliunits", models.BigIntegerField()),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="inference.endpoint",
                    ),
                ),
                (
                    "key",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="inference.key",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="TokenBudget",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("per", models.CharField(choices=[("day", "Day"), ("week", "Week")], max_length=4)),
                ("starts", models.DateTimeField()),
                (
                    "units",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="Empty lifts the cap.",
                        null=True,
                        validators=[django.core.validators.MaxValueValidator(1000000000000)],
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="token_budgets",
                        to="tenants.project",
                    ),
                ),
            ],
            options={
                "ordering": ["project_id", "per", "starts"],
            },
        ),
        migrations.CreateModel(
            name="BudgetOverride",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("per", models.CharField(choices=[("day", "Day"), ("week", "Week")], max_length=4)),
                ("starts", models.DateTimeField(help_text="When its window opened.")),
                (
                    "units",
                    models.PositiveBigIntegerField(
                        validators=[django.core.validators.MaxValueValidator(1000000000000)]
                    ),
                ),
                ("granted_by", models.CharField(max_length=300)),
                ("reason", models.CharField(max_length=500)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="budget_overrides",
                        to="tenants.project",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "indexes": [models.Index(fields=["starts"], name="overrides_by_window")],
            },
        ),
        migrations.CreateModel(
            name="CachedWeights",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=1000)),
                ("size", models.PositiveBigIntegerField(help_text="In bytes.")),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="federation.cluster"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "cached weights",
                "verbose_name_plural": "cached weights",
                "ordering": ["cluster_id", "name"],
                "constraints": [
                    models.UniqueConstraint(fields=("cluster", "user", "name"), name="cached_once")
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="endpoint",
            constraint=models.UniqueConstraint(
                condition=models.Q(("private", False), ("retired_at", None)),
                fields=("name",),
                name="model_name",
            ),
        ),
        migrations.AddConstraint(
            model_name="endpoint",
            constraint=models.UniqueConstraint(
                condition=models.Q(("kind", "model"), ("retired_at", None)),
                fields=("tenant", "name"),
                name="model_name_in_tenant",
            ),
        ),
        migrations.AddConstraint(
            model_name="endpoint",
            constraint=models.UniqueConstraint(
                condition=models.Q(("kind", "service"), ("retired_at", None)),
                fields=("project", "name"),
                name="service_name_in_project",
            ),
        ),
        migrations.AddConstraint(
            model_name="endpoint",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("kind", "model"), ("private", False), ("project", None), ("tenant", None)),
                    models.Q(("project__isnull", False), ("public", False), ("tenant__isnull", False)),
                    _connector="OR",
                ),
                name="endpoint_is_shared_or_one_tenants",
            ),
        ),
        migrations.AddConstraint(
            model_name="endpoint",
            constraint=models.CheckConstraint(
                condition=models.Q(("url", ""), ("private", False), _connector="OR"),
                name="only_staff_name_a_url",
            ),
        ),
        migrations.AddConstraint(
            model_name="endpoint",
            constraint=models.CheckConstraint(
                condition=models.Q(("min_replicas__lte", models.F("max_replicas"))),
                name="min_within_max_replicas",
            ),
        ),
        migrations.AddIndex(
            model_name="key",
            index=models.Index(
                condition=models.Q(("revoked_at", None)), fields=["expires_at"], name="live_keys"
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(fields=["project", "-started_at"], name="calls_by_project"),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(fields=["started_at"], name="calls_by_time"),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("outcome", "answered"), _negated=True),
                fields=["started_at"],
                name="calls_gone_wrong",
            ),
        ),
        migrations.AddIndex(
            model_name="replica",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["endpoint"], name="live_replicas"
            ),
        ),
        migrations.AddIndex(
            model_name="spending",
            index=models.Index(fields=["project", "hour"], name="spending_by_project"),
        ),
        migrations.AddConstraint(
            model_name="spending",
            constraint=models.UniqueConstraint(fields=("hour", "key", "endpoint"), name="spending_once"),
        ),
        migrations.AddConstraint(
            model_name="tokenbudget",
            constraint=models.UniqueConstraint(fields=("project", "per", "starts"), name="budget_once"),
        ),
    ]
