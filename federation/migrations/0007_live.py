from django.db import migrations, models

import federation.models.clusters
import federation.models.installation


class Migration(migrations.Migration):
    dependencies = [
        ("federation", "0006_deploying"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="kind",
            field=models.CharField(
                choices=[("slurm", "Slurm"), ("moorage", "Another Moorage")],
                db_default="slurm",
                default="slurm",
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="cluster",
            name="loop",
            field=models.TextField(blank=True, db_default="", default="", editable=False),
        ),
        migrations.AddField(
            model_name="cluster",
            name="offer",
            field=models.JSONField(editable=False, help_text="What another Moorage last offered.", null=True),
        ),
        migrations.AddField(
            model_name="cluster",
            name="open_to",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="For another Moorage: the tenants whose work may go there, with commas between, or * for all. There it runs as one user, so each can read the others' files.",
                max_length=4000,
                validators=[federation.models.clusters.validate_tenants],
            ),
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                (
                    "id",
                    models.PositiveSmallIntegerField(
                        default=1, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "identity",
                    models.CharField(
                        default=federation.models.installation._new_identity, editable=False, max_length=32
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("id", 1)), name="one_installation")
                ],
            },
        ),
    ]
