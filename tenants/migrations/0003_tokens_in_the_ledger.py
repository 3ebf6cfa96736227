from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0002_append_only"),
    ]

    operations = [
        migrations.AddField(
            model_name="usagerow",
            name="estimated",
            field=models.BooleanField(db_default=False, help_text="The engine never said what it used."),
        ),
        migrations.AddField(
            model_name="usagerow",
            name="model",
            field=models.CharField(
                blank=True, db_default="", help_text="That read or wrote tokens.", max_length=100
            ),
        ),
        migrations.AlterField(
            model_name="usagerow",
            name="meter",
            field=models.CharField(
                choices=[
                    ("gpu_seconds", "GPU-seconds"),
                    ("cpu_seconds", "CPU-seconds"),
                    ("waived_gpu_seconds", "Waived GPU-seconds"),
                    ("waived_cpu_seconds", "Waived CPU-seconds"),
                    ("input_tokens", "Input tokens"),
                    ("output_tokens", "Output tokens"),
                ],
                max_length=30,
            ),
        ),
        migrations.AddIndex(
            model_name="usagerow",
            index=models.Index(
                condition=models.Q(("meter__in", ["input_tokens", "output_tokens"]), _negated=True),
                fields=["tenant", "end"],
                name="usage_of_jobs",
            ),
        ),
        migrations.AddIndex(
            model_name="usagerow",
            index=models.Index(
                condition=models.Q(("meter__in", ["input_tokens", "output_tokens"]), _negated=True),
                fields=["workload"],
                name="usage_of_a_job",
            ),
        ),
        migrations.AddIndex(
            model_name="usagerow",
            index=models.Index(
                condition=models.Q(("estimated", True)),
                fields=["tenant", "end"],
                name="estimates",
            ),
        ),
    ]
