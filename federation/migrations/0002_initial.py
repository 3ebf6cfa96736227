import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("federation", "0001_initial"),
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="volumegrant",
            name="project",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenants.project"
            ),
        ),
        migrations.AddField(
            model_name="volumegrant",
            name="volume",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="grants", to="federation.volume"
            ),
        ),
        migrations.AddConstraint(
            model_name="gpumodel",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="gpu_model_in_cluster"),
        ),
        migrations.AddConstraint(
            model_name="gpumodel",
            constraint=models.CheckConstraint(
                condition=models.Q(("mapped_to", ""), ("memory_gb", 0), _connector="OR"),
                name="gpu_mapped_or_described",
            ),
        ),
        migrations.AddConstraint(
            model_name="link",
            constraint=models.UniqueConstraint(fields=("one", "other"), name="one_link_for_a_pair"),
        ),
        migrations.AddConstraint(
            model_name="link",
            constraint=models.CheckConstraint(
                condition=models.Q(("one__lt", models.F("other"))), name="link_ends_in_order"
            ),
        ),
        migrations.AddConstraint(
            model_name="node",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="node_name_in_cluster"),
        ),
        migrations.AddConstraint(
            model_name="volumegrant",
            constraint=models.UniqueConstraint(fields=("volume", "project"), name="volume_granted_once"),
        ),
    ]
