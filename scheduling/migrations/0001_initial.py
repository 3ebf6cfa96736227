from decimal import Decimal

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import scheduling.models.ids


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("federation", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Maintenance",
            fields=[
                ("nodes", models.JSONField(blank=True, default=list)),
                ("starts", models.DateTimeField()),
                ("ends", models.DateTimeField(db_index=True)),
                ("booked_by", models.CharField(max_length=300)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("cancelled_at", models.DateTimeField(blank=True, null=True)),
                (
                    "in_slurm",
                    models.BooleanField(
                        default=False, help_text="The cluster has confirmed it.", verbose_name="in Slurm"
                    ),
                ),
                (
                    "id",
                    models.CharField(
                        default=scheduling.models.ids.new_maintenance_id,
                        editable=False,
                        max_length=10,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("reason", models.TextField(help_text="Tenants see it.", max_length=1000)),
            ],
            options={
                "verbose_name": "maintenance window",
                "ordering": ["starts", "created_at"],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="MeterMark",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("read_until", models.DateTimeField()),
                (
                    "reread_until",
                    models.DateTimeField(help_text="A slower second reading finds records that came late."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Occupancy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "holdings",
                    models.JSONField(
                        default=list, help_text="Node, GPUs, CPUs, MiB, tier, start and latest end."
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "occupancies",
            },
        ),
        migrations.CreateModel(
            name="PlacementPolicy",
            fields=[
                (
                    "id",
                    models.PositiveSmallIntegerField(
                        default=1, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "queue_depth",
                    models.FloatField(
                        blank=True,
                        help_text="Against a cluster whose own queue is long.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "data_locality",
                    models.FloatField(
                        blank=True,
                        help_text="For the cluster where a job's volumes are at home.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "network_distance",
                    models.FloatField(
                        blank=True,
                        help_text="Against a slow or narrow link to that cluster.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "price",
                    models.FloatField(
                        blank=True,
                        help_text="For the card that costs the tenant less.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "fragmentation",
                    models.FloatField(
                        blank=True,
                        help_text="For filling nodes that are already in use.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "interconnect",
                    models.FloatField(
                        blank=True,
                        help_text="For one NVLink island, or one switch.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "priority",
                    models.FloatField(
                        blank=True,
                        help_text="Points for a contract's priority of 100.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "deadline",
                    models.FloatField(
                        blank=True,
                        help_text="Points for a job that has to start now to meet its deadline.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "fair_share",
                    models.FloatField(
                        blank=True,
                        help_text="Points for an owner who has used nothing lately.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "ageing",
                    models.FloatField(
                        blank=True,
                        help_text="Points for each hour of waiting.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "patience_seconds",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="How long a job waits before a cluster starts saving nodes up for it.",
                        null=True,
                        validators=[django.core.validators.MaxValueValidator(604800)],
                    ),
                ),
            ],
            options={
                "verbose_name": "placement weights",
                "verbose_name_plural": "placement weights",
            },
        ),
        migrations.CreateModel(
            name="Quota",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "gpu_model",
                    models.CharField(
                        blank=True,
                        help_text="Empty counts all.",
                        max_length=60,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z0-9][a-z0-9_.+-]*\\Z",
                                "Use the model's GRES name in lower case, such as h100.",
                            )
                        ],
                        verbose_name="GPU model",
                    ),
                ),
                (
                    "per",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("day", "Day"),
                            ("week", "Week"),
                            ("month", "Month"),
                            ("quarter", "Quarter"),
                            ("year", "Year"),
                        ],
                        help_text="With a period, it caps GPU-hours.",
                        max_length=10,
                    ),
                ),
                (
                    "amount",
                    models.DecimalField(
                        decimal_places=4,
                        help_text="GPUs at once, or GPU-hours a period.",
                        max_digits=16,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000000),
                        ],
                    ),
                ),
                (
                    "used",
                    models.DecimalField(
                        decimal_places=4, default=Decimal("0"), editable=False, max_digits=16
                    ),
                ),
                ("counted_at", models.DateTimeField(editable=False, null=True)),
            ],
            options={
                "ordering": ["tenant_id", "id"],
            },
        ),
        migrations.CreateModel(
            name="QuotaOverride",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "amount",
                    models.DecimalField(
                        decimal_places=4,
                        max_digits=16,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000000),
                        ],
                    ),
                ),
                ("reason", models.TextField(max_length=1000)),
                ("granted_by", models.CharField(max_length=300)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("expires_at", models.DateTimeField()),
                ("lapsed", models.BooleanField(default=False, help_text="Its expiry is in the audit log.")),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="QuotaWarning",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("percent", models.PositiveSmallIntegerField()),
                ("amount", models.DecimalField(decimal_places=4, max_digits=16)),
                ("period_starts", models.DateTimeField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("mail_due", models.BooleanField(default=True)),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                ("nodes", models.JSONField(blank=True, default=list)),
                ("starts", models.DateTimeField()),
                ("ends", models.DateTimeField(db_index=True)),
                ("booked_by", models.CharField(max_length=300)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("cancelled_at", models.DateTimeField(blank=True, null=True)),
                (
                    "in_slurm",
                    models.BooleanField(
                        default=False, help_text="The cluster has confirmed it.", verbose_name="in Slurm"
                    ),
                ),
                (
                    "id",
                    models.CharField(
                        default=scheduling.models.ids.new_reservation_id,
                        editable=False,
                        max_length=10,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=200)),
                ("gpu_model", models.CharField(max_length=60, verbose_name="GPU model")),
                ("gpus", models.PositiveIntegerField(verbose_name="GPUs")),
            ],
            options={
                "ordering": ["starts", "created_at"],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "source",
                    models.CharField(help_text="As on its rows in the ledger.", max_length=150, unique=True),
                ),
                ("slurm_job_id", models.BigIntegerField(verbose_name="Slurm job")),
                ("task", models.PositiveIntegerField(blank=True, null=True)),
                ("state", models.CharField(max_length=20)),
                ("gpus", models.PositiveIntegerField(verbose_name="GPUs")),
                ("gpu_model", models.CharField(blank=True, max_length=60, verbose_name="GPU model")),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("metered_seconds", models.PositiveBigIntegerField(default=0)),
                ("metered_until", models.DateTimeField(db_index=True)),
                ("ledger_rows", models.PositiveIntegerField(default=0)),
            ],
            options={
                "ordering": ["started_at", "id"],
            },
        ),
        migrations.CreateModel(
            name="Share",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("account", models.CharField(blank=True, max_length=100)),
                ("unix_user", models.CharField(blank=True, max_length=100, verbose_name="Unix user")),
                ("partition", models.CharField(blank=True, max_length=100)),
                (
                    "granted",
                    models.PositiveBigIntegerField(help_text="The limit that the cluster should have."),
                ),
                (
                    "held",
                    models.PositiveBigIntegerField(
                        help_text="The most that it may still allow, or have in use."
                    ),
                ),
                ("changed_at", models.DateTimeField()),
            ],
            options={
                "ordering": ["tenant_id", "quota_id", "cluster_id", "id"],
            },
        ),
        migrations.CreateModel(
            name="TierPolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "tier",
                    models.CharField(
                        choices=[
                            ("guaranteed", "Guaranteed"),
                            ("flexible", "Flexible"),
                            ("reclaimable", "Reclaimable"),
                        ],
                        max_length=12,
                        unique=True,
                    ),
                ),
                (
                    "default_minutes",
                    models.PositiveIntegerField(
                        help_text="For a job that names none.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(525600),
                        ],
                    ),
                ),
                (
                    "max_minutes",
                    models.PositiveIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(525600),
                        ]
                    ),
                ),
                (
                    "grace_seconds",
                    models.PositiveIntegerField(
                        help_text="From being chosen for preemption to the end.",
                        validators=[django.core.validators.MaxValueValidator(86400)],
                    ),
                ),
                (
                    "min_run_seconds",
                    models.PositiveIntegerField(
                        help_text="How long a job is safe from preemption.",
                        validators=[django.core.validators.MaxValueValidator(604800)],
                    ),
                ),
            ],
            options={
                "verbose_name": "tier",
            },
        ),
        migrations.CreateModel(
            name="Workload",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=scheduling.models.ids.new_workload_id,
                        editable=False,
                        max_length=10,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "origin",
                    models.CharField(
                        choices=[("moorage", "Moorage"), ("direct", "Sent straight to Slurm")],
                        default="moorage",
                        max_length=10,
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("training", "Training"),
                            ("evaluation", "Evaluation"),
                            ("sweep", "Sweep"),
                            ("notebook", "Notebook"),
                            ("service", "Service"),
                        ],
                        default="training",
                        max_length=12,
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
                        max_length=12,
                    ),
                ),
                (
                    "submission",
                    models.JSONField(default=dict, help_text="The request as it was made, script included."),
                ),
                ("idempotency_key", models.CharField(blank=True, max_length=220)),
                (
                    "notes",
                    models.JSONField(
                        default=list, help_text="What was dropped from the request, or changed."
                    ),
                ),
                (
                    "restart",
                    models.CharField(
                        choices=[("moorage", "Moorage"), ("slurm", "Slurm"), ("nobody", "Nobody")],
                        default="moorage",
                        max_length=10,
                    ),
                ),
                (
                    "failover",
                    models.CharField(
                        choices=[("anywhere", "Anywhere"), ("standby", "Standby"), ("never", "Never")],
                        default="never",
                        max_length=10,
                    ),
                ),
                (
                    "cross_vendor",
                    models.BooleanField(default=False, help_text="It may restart on another vendor's GPUs."),
                ),
                ("gpus", models.PositiveIntegerField(default=0, verbose_name="GPUs")),
                ("nodes", models.PositiveIntegerField(default=1)),
                ("gpu_model", models.CharField(blank=True, max_length=60, verbose_name="GPU model")),
                ("minutes", models.PositiveIntegerField(blank=True, null=True)),
                ("array", models.TextField(blank=True)),
                (
                    "deadline",
                    models.DateTimeField(blank=True, help_text="When it should have ended.", null=True),
                ),
                (
                    "demands",
                    models.JSONField(
                        default=dict, help_text="The rest of what placement needs of the request."
                    ),
                ),
                ("ran_on_model", models.CharField(blank=True, max_length=60)),
                (
                    "failing_over",
                    models.BooleanField(default=False, help_text="It has left a cluster that is still lost."),
                ),
                ("estimated_start", models.DateTimeField(blank=True, null=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("starting", "Starting"),
                            ("running", "Running"),
                            ("moving", "Moving"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("unknown", "Unknown"),
                        ],
                        default="queued",
                        max_length=10,
                    ),
                ),
                (
                    "unplaced",
                    models.BooleanField(default=False, help_text="In the global queue, and on no cluster."),
                ),
                ("reason", models.TextField(blank=True)),
                (
                    "cause",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("error", "Error"),
                            ("out_of_memory", "Out Of Memory"),
                            ("time_limit", "Time Limit"),
                            ("preempted", "Preempted"),
                            ("node_failure", "Node Failure"),
                            ("cancelled", "Cancelled"),
                            ("rejected", "Rejected"),
                            ("dependency", "Dependency"),
                            ("cluster_removed", "Cluster Removed"),
                            ("cluster_lost", "Cluster Lost"),
                        ],
                        max_length=20,
                    ),
                ),
                ("exit_code", models.IntegerField(blank=True, null=True)),
                ("slurm_job_id", models.BigIntegerField(blank=True, null=True, verbose_name="Slurm job")),
                ("cancelled_by", models.CharField(blank=True, max_length=300)),
                (
                    "mail_due",
                    models.BooleanField(
                        default=False, help_text="Its owner wants word of its end, and has none."
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "ordering": ["-created_at"],
            },
        ),
        migrations.CreateModel(
            name="WorkloadDependency",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "condition",
                    models.CharField(
                        choices=[
                            ("after", "after"),
                            ("afterany", "afterany"),
                            ("afterok", "afterok"),
                            ("afternotok", "afternotok"),
                        ],
                        max_length=12,
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "workload dependencies",
            },
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                (
                    "gpu_model",
                    models.CharField(
                        blank=True, help_text="Of its partition.", max_length=60, verbose_name="GPU model"
                    ),
                ),
                ("slurm_job_id", models.BigIntegerField(blank=True, null=True, verbose_name="Slurm job")),
                ("unix_user", models.CharField(blank=True, max_length=100, verbose_name="Unix user")),
                ("partition", models.CharField(blank=True, max_length=100)),
                (
                    "reservation",
                    models.CharField(
                        blank=True, help_text="The id of the one that it runs in.", max_length=10
                    ),
                ),
                (
                    "hints",
                    models.JSONField(
                        default=list, help_text="Options that keep it on few nodes, and one switch."
                    ),
                ),
                ("verdicts", models.JSONField(default=list, help_text="Why each cluster won or lost.")),
                (
                    "gpus",
                    models.PositiveIntegerField(
                        default=0, help_text="For the job, or for one of its tasks.", verbose_name="GPUs"
                    ),
                ),
                (
                    "units",
                    models.PositiveBigIntegerField(
                        default=0, help_text="What those count against their tier."
                    ),
                ),
                (
                    "waiting",
                    models.PositiveIntegerField(
                        default=0, help_text="How many would start if there were room."
                    ),
                ),
                (
                    "sent_at",
                    models.DateTimeField(
                        blank=True, help_text="From then on, Slurm may have the job.", null=True
                    ),
                ),
                (
                    "evicted",
                    models.CharField(blank=True, help_text="Why Moorage is stopping it.", max_length=200),
                ),
                (
                    "recalled",
                    models.BooleanField(
                        default=False, help_text="Moorage is taking it back to place it elsewhere."
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("starting", "Starting"),
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("preempted", "Preempted"),
                            ("superseded", "Superseded"),
                            ("unknown", "Unknown"),
                        ],
                        default="queued",
                        max_length=10,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                (
                    "cause",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("error", "Error"),
                            ("out_of_memory", "Out Of Memory"),
                            ("time_limit", "Time Limit"),
                            ("preempted", "Preempted"),
                            ("node_failure", "Node Failure"),
                            ("cancelled", "Cancelled"),
                            ("rejected", "Rejected"),
                            ("dependency", "Dependency"),
                            ("cluster_removed", "Cluster Removed"),
                            ("cluster_lost", "Cluster Lost"),
                        ],
                        max_length=20,
                    ),
                ),
                ("exit_code", models.IntegerField(blank=True, null=True)),
                ("gpus_held", models.PositiveIntegerField(default=0, verbose_name="GPUs held")),
                ("units_held", models.PositiveBigIntegerField(default=0)),
                (
                    "held",
                    models.JSONField(
                        default=dict, help_text="The indexes of the GPUs that it holds, by node."
                    ),
                ),
                ("nodes", models.JSONField(default=list)),
                (
                    "tasks",
                    models.JSONField(
                        default=dict, help_text="An array's started tasks: job id and state, by index."
                    ),
                ),
                (
                    "interrupted",
                    models.JSONField(
                        default=list, help_text="Job id and start of each run that exited on being preempted."
                    ),
                ),
                ("directory", models.TextField(blank=True)),
                ("stdout", models.TextField(blank=True)),
                ("stderr", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "billed_until",
                    models.DateTimeField(blank=True, help_text="If superseded: the last contact.", null=True),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="federation.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="ClusterPolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "digest",
                    models.CharField(
                        blank=True, help_text="Of the policy that it last agreed with.", max_length=64
                    ),
                ),
                ("agreed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "waiting",
                    models.JSONField(default=dict, help_text="Members who have no association yet, and why."),
                ),
                (
                    "site_windows",
                    models.JSONField(
                        default=list, help_text="The site's own reservations: nodes, start, end."
                    ),
                ),
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="policy",
                        to="federation.cluster",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "cluster policies",
            },
        ),
        migrations.CreateModel(
            name="Commitment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("gpu_model", models.CharField(max_length=60, verbose_name="GPU model")),
                ("gpus", models.PositiveIntegerField(verbose_name="GPUs")),
                ("starts", models.DateTimeField()),
                ("ends", models.DateTimeField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="federation.cluster"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
    ]
