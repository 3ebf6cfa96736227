from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0010_safekeeping"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="remote_id",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Its workload on another Moorage.",
                max_length=40,
            ),
        ),
        migrations.AddField(
            model_name="move",
            name="transport",
            field=models.CharField(
                blank=True,
                choices=[("tcp", "TCP"), ("rdma", "RDMA")],
                db_default="",
                default="",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="move",
            name="method",
            field=models.CharField(
                choices=[
                    ("handoff", "Handoff"),
                    ("checkpoint", "Checkpoint"),
                    ("replace", "Replace"),
                    ("live", "Live"),
                ],
                max_length=12,
            ),
        ),
        migrations.AlterField(
            model_name="workload",
            name="movable",
            field=models.CharField(
                blank=True,
                choices=[("handoff", "Handoff"), ("checkpoint", "Checkpoint"), ("live", "Live")],
                db_default="",
                default="",
                max_length=12,
            ),
        ),
    ]
