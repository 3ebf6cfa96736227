import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("federation", "0005_hardware"),
        ("tenants", "0008_hardware"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Overlay",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="overlay",
                        serialize=False,
                        to="federation.cluster",
                    ),
                ),
                (
                    "server",
                    models.CharField(
                        blank=True, help_text="Where members' kubectl connects.", max_length=300
                    ),
                ),
                ("version", models.CharField(blank=True, max_length=60)),
                (
                    "nodes",
                    models.JSONField(
                        default=list, help_text="Slurm's nodes that are ready in Kubernetes too."
                    ),
                ),
                ("seen_at", models.DateTimeField(blank=True, null=True)),
                ("problem", models.TextField(blank=True, help_text="While there is one, no node is lent.")),
                (
                    "remarks",
                    models.JSONField(default=list, help_text="What stands in the way of single projects."),
                ),
            ],
            options={
                "verbose_name": "Kubernetes overlay",
                "ordering": ["cluster_id"],
            },
        ),
        migrations.AlterField(
            model_name="cluster",
            name="membership",
            field=models.CharField(
                choices=[
                    ("observed", "Observed"),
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
        migrations.CreateModel(
            name="KubeconfigOrder",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hours", models.PositiveIntegerField()),
                ("sealed", models.TextField(blank=True)),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("problem", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="federation.cluster"
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenants.tenant"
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
        ),
    ]
