from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("scheduling", "0002_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="workload",
            name="kept",
            field=models.BooleanField(
                db_default=False, default=False, help_text="Moorage wrote its script, and gives it a secret."
            ),
        ),
        migrations.AlterField(
            model_name="workload",
            name="kind",
            field=models.CharField(
                choices=[
                    ("training", "Training"),
                    ("evaluation", "Evaluation"),
                    ("sweep", "Sweep"),
                    ("notebook", "Notebook"),
                    ("service", "Service"),
                    ("replica", "Replica"),
                ],
                default="training",
                max_length=12,
            ),
        ),
    ]
