import django.db.models.deletion
from django.db import migrations, models

import tenants.sealing


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0009_deploying"),
    ]

    operations = [
        migrations.CreateModel(
            name="Restoration",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "taken_at",
                    models.DateTimeField(help_text="The last moment that the restored data knows of."),
                ),
                ("restored_at", models.DateTimeField()),
                (
                    "numbers_confirmed_at",
                    models.DateTimeField(help_text="Until then, no invoice is issued.", null=True),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddField(
            model_name="workload",
            name="secret_key_id",
            field=models.CharField(
                default=tenants.sealing.current_key_id, editable=False, max_length=12, null=True
            ),
        ),
        migrations.CreateModel(
            name="FoundJob",
            fields=[
                (
                    "found",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="scheduling.workload",
                    ),
                ),
                (
                    "original",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="scheduling.workload",
                    ),
                ),
            ],
        ),
    ]
