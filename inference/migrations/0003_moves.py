import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("federation", "0004_moves"),
        ("inference", "0002_billing"),
        ("tenants", "0007_moves"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="endpoint",
            name="state_folder",
            field=models.CharField(blank=True, db_default="", default="", editable=False, max_length=400),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="stateful",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="It never has two replicas, and keeps a state folder.",
            ),
        ),
        migrations.AddField(
            model_name="replica",
            name="gated",
            field=models.BooleanField(
                db_default=False, default=False, help_text="Its runner starts nothing until it is let in."
            ),
        ),
        migrations.AddField(
            model_name="replica",
            name="let_in_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="replica",
            name="replaces",
            field=models.ForeignKey(
                blank=True,
                help_text="The source of the move that started it, until that move ends.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="inference.replica",
            ),
        ),
        migrations.AddConstraint(
            model_name="endpoint",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("stateful", False),
                    models.Q(
                        ("kind", "service"),
                        ("max_replicas", 1),
                        models.Q(("state_folder", ""), _negated=True),
                    ),
                    _connector="OR",
                ),
                name="stateful_is_one_service_with_a_folder",
            ),
        ),
    ]
