import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import federation.models.clusters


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
                    "region",
                    models.CharField(
                        blank=True,
                        help_text="For data residency, such as eu.",
                        max_length=40,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z0-9]([a-z0-9-]*[a-z0-9])?\\Z",
                                "Use lower-case letters, digits and inner hyphens.",
                            )
                        ],
                    ),
                ),
                (
                    "standby",
                    models.BooleanField(
                        default=False, help_text="Work from a lost cluster comes here first."
                    ),
                ),
                (
                    "address",
                    models.CharField(
                        blank=True,
                        help_text="A HOST:PORT of its own that the other clusters can connect to, to measure their links.",
                        max_length=260,
                        validators=[federation.models.clusters.validate_address],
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
                (
                    "heard_since",
                    models.DateTimeField(editable=False, help_text="With no long silence.", null=True),
                ),
                (
                    "given_up_at",
                    models.DateTimeField(
                        editable=False, help_text="When its work began to leave.", null=True
                    ),
                ),
                ("last_error", models.TextField(blank=True, editable=False)),
                ("surveyed_at", models.DateTimeField(editable=False, null=True)),
                ("slurm_version", models.CharField(blank=True, editable=False, max_length=20)),
                ("pyxis", models.BooleanField(default=False, editable=False, verbose_name="Pyxis")),
                ("max_array_size", models.PositiveIntegerField(default=1001, editable=False)),
                (
                    "missing_settings",
                    models.JSONField(default=list, editable=False, help_text="What its slurm.conf lacks."),
                ),
                (
                    "switches",
                    models.JSONField(default=dict, editable=False, help_text="Each leaf switch's node list."),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="VolumeGrant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="GpuModel",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(help_text="As in the cluster's GRES.", max_length=60)),
                (
                    "mapped_to",
                    models.CharField(blank=True, help_text="The catalogue's card that it is.", max_length=60),
                ),
                (
                    "vendor",
                    models.CharField(
                        blank=True, choices=[("nvidia", "NVIDIA"), ("amd", "AMD")], max_length=10
                    ),
                ),
                ("memory_gb", models.PositiveSmallIntegerField(default=0, verbose_name="memory (GB)")),
                (
                    "compute_capability",
                    models.CharField(
                        blank=True,
                        help_text="Such as 9.0, or gfx942.",
                        max_length=10,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A([0-9]+\\.[0-9]|gfx[0-9a-f]+)\\Z", "Write it like 9.0 or gfx942."
                            )
                        ],
                    ),
                ),
                ("precisions", models.JSONField(blank=True, default=list)),
                (
                    "island",
                    models.PositiveSmallIntegerField(
                        default=1,
                        help_text="The most GPUs that NVLink or Infinity Fabric joins.",
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="gpu_models",
                        to="federation.cluster",
                    ),
                ),
            ],
            options={
                "verbose_name": "GPU model",
                "ordering": ["cluster_id", "name"],
            },
        ),
        migrations.CreateModel(
            name="Link",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "gbps",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0.001),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="bandwidth (Gbit/s)",
                    ),
                ),
                ("latency_ms", models.FloatField(editable=False, null=True, verbose_name="round trip (ms)")),
                ("measured_at", models.DateTimeField(editable=False, null=True)),
                ("last_error", models.TextField(blank=True, editable=False)),
                (
                    "measured_from",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="federation.cluster",
                    ),
                ),
                (
                    "one",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="federation.cluster"
                    ),
                ),
                (
                    "other",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="federation.cluster"
                    ),
                ),
            ],
            options={
                "ordering": ["one_id", "other_id"],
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
                    "switch",
                    models.CharField(
                        blank=True, help_text="Its leaf switch in topology.conf.", max_length=255
                    ),
                ),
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
            },
        ),
        migrations.CreateModel(
            name="Volume",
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
                ("kind", models.CharField(choices=[("nfs", "NFS"), ("ceph", "Ceph")], max_length=10)),
                (
                    "source",
                    models.CharField(
                        blank=True, help_text="Such as nas:/export. For staff only.", max_length=300
                    ),
                ),
                (
                    "path",
                    models.CharField(
                        max_length=300,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A(/(?!\\.\\.?(/|\\Z))[^/\\0\\n]+)+\\Z",
                                "Use an absolute path, with no slash at its end.",
                            )
                        ],
                    ),
                ),
                (
                    "state_path",
                    models.CharField(
                        blank=True,
                        help_text="A folder on it, of mode 1733, for workloads' state folders. Empty keeps them off it.",
                        max_length=300,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A(/(?!\\.\\.?(/|\\Z))[^/\\0\\n]+)+\\Z",
                                "Use an absolute path, with no slash at its end.",
                            )
                        ],
                    ),
                ),
                ("public", models.BooleanField(default=False, help_text="Every project may use it.")),
                (
                    "clusters",
                    models.ManyToManyField(
                        help_text="Those that mount it.", related_name="volumes", to="federation.cluster"
                    ),
                ),
                (
                    "home",
                    models.ForeignKey(
                        blank=True,
                        help_text="The cluster that its servers stand beside. Work that uses it prefers to run there.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="federation.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
    ]
