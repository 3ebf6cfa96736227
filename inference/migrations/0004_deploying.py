from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("inference", "0003_moves"),
    ]

    operations = [
        migrations.AddField(
            model_name="endpoint",
            name="runtime",
            field=models.CharField(
                choices=[("slurm", "Slurm"), ("kubernetes", "Kubernetes")],
                db_default="slurm",
                default="slurm",
                help_text="With Kubernetes, it needs an image, and runs on the nodes that are lent to its project.",
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="replica",
            name="deployed_at",
            field=models.DateTimeField(blank=True, help_text="When its Deployment was made.", null=True),
        ),
        migrations.AddField(
            model_name="replica",
            name="last_output",
            field=models.TextField(
                blank=True,
                db_default="",
                default="",
                help_text="The end of its pod's log, which goes with the pod.",
            ),
        ),
        migrations.AddField(
            model_name="replica",
            name="node",
            field=models.CharField(
                blank=True, db_default="", default="", help_text="Its pod's.", max_length=253
            ),
        ),
        migrations.AddField(
            model_name="replica",
            name="pod",
            field=models.CharField(blank=True, db_default="", default="", max_length=253),
        ),
        migrations.AddField(
            model_name="replica",
            name="runtime",
            field=models.CharField(
                choices=[("slurm", "Slurm"), ("kubernetes", "Kubernetes")],
                db_default="slurm",
                default="slurm",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="endpoint",
            name="image",
            field=models.CharField(blank=True, help_text="A container image to run in.", max_length=500),
        ),
    ]
