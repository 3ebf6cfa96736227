import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import scheduling.models.workloads


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("federation", "0001_initial"),
    ]

    operations = [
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
                ("metered_until", models.DateTimeField()),
                ("ledger_rows", models.PositiveIntegerField(default=0)),
            ],
            options={
                "ordering": ["started_at", "id"],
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
                        default=scheduling.models.workloads.new_workload_id,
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
                ("gpus", models.PositiveIntegerField(default=0, verbose_name="GPUs")),
                ("nodes", models.PositiveIntegerField(default=1)),
                ("gpu_model", models.CharField(blank=True, max_length=60, verbose_name="GPU model")),
                ("minutes", models.PositiveIntegerField(blank=True, null=True)),
                ("array", models.TextField(blank=True)),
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
                (
                    "units",
                    models.PositiveBigIntegerField(
                        default=0, help_text="The most that it can count against its tier at once."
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
                    models.BooleanField(default=False, help_text="Moorage is stopping it to free its GPUs."),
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
                            ("unknown", "Unknown"),
                        ],
                        default="queued",
                        max_length=10,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                (
                    "deferred",
                    models.BooleanField(
                        default=False, help_text="Queued, and would not start even with room."
                    ),
                ),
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
                        ],
                        max_length=20,
                    ),
                ),
                ("exit_code", models.IntegerField(blank=True, null=True)),
                ("gpus_held", models.PositiveIntegerField(default=0, verbose_name="GPUs held")),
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
