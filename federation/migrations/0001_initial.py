import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Cluster",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        help_text="Its ClusterName in slurm.conf.",
                        max_length=40,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z0-9]([a-z0-9-]*[a-z0-9])?\\Z",
                                "Use lower-case letters, digits and inner hyphens.",
                            )
                        ],
                    ),
                ),
                ("description", models.CharField(blank=True, max_length=200)),
                (
                    "secret",
                    models.CharField(
                        help_text="The name of the access file that only this cluster's site worker holds.",
                        max_length=80,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A\\w[\\w.-]*\\Z", "Use a file name, without a folder."
                            )
                        ],
                    ),
                ),
                (
                    "policy_approval",
                    models.CharField(
                        choices=[("automatic", "Automatic"), ("manual", "Manual")],
                        default="automatic",
                        help_text="With manual, every change to this cluster's Slurm policy waits for staff.",
                        max_length=10,
                    ),
                ),
                (
                    "requests_per_second",
                    models.PositiveIntegerField(
                        default=200,
                        help_text="The most change requests that its site worker applies in a second.",
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "membership",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("cordoned", "Cordoned"),
                            ("draining", "Draining"),
                            ("leaving", "Leaving"),
                            ("removed", "Removed"),
                        ],
                        default="open",
                        editable=False,
                        max_length=10,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[("online", "Online"), ("suspect", "Suspect"), ("lost", "Lost")],
                        default="suspect",
                        editable=False,
                        max_length=10,
                    ),
                ),
                ("last_seen_at", models.DateTimeField(editable=False, null=True)),
                ("last_error", models.TextField(blank=True, editable=False)),
                ("surveyed_at", models.DateTimeField(editable=False, null=True)),
                ("slurm_version", models.CharField(blank=True, editable=False, max_length=20)),
                ("pyxis", models.BooleanField(default=False, editable=False, verbose_name="Pyxis")),
                ("max_array_size", models.PositiveIntegerField(default=1001, editable=False)),
                (
                    "missing_settings",
                    models.JSONField(default=list, editable=False, help_text="What its slurm.conf lacks."),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255)),
                (
                    "state",
                    models.CharField(
                        choices=[("up", "Up"), ("draining", "Draining"), ("down", "Down")], max_length=10
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("cpus", models.PositiveIntegerField(verbose_name="CPUs")),
                ("memory_mb", models.PositiveBigIntegerField(verbose_name="memory (MiB)")),
                ("gpus", models.PositiveIntegerField(verbose_name="GPUs")),
                (
                    "gpu_model",
                    models.CharField(
                        blank=True,
                        help_text="Empty with no GPUs, or with several models.",
                        max_length=60,
                        verbose_name="GPU model",
                    ),
                ),
                ("features", models.JSONField(default=list)),
                (
                    "shared",
                    models.BooleanField(
                        default=False,
                        help_text="Also in one of the site's own partitions, whose jobs can't be preempted. Never sold.",
                    ),
                ),
                (
                    "busy",
                    models.JSONField(default=list, help_text="The indexes of the GPUs that are in use."),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="nodes",
                        to="federation.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["cluster_id", "id"],
                "constraints": [
                    models.UniqueConstraint(fields=("cluster", "name"), name="node_name_in_cluster")
                ],
            },
        ),
    ]
