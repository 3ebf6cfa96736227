from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0003_tokens_in_the_ledger"),
    ]

    operations = [
        migrations.AddField(
            model_name="tenant",
            name="house",
            field=models.BooleanField(
                db_default=False,
                default=False,
                editable=False,
                help_text="The operator's own, whose work is the shared models' replicas.",
            ),
        ),
    ]
