import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("federation", "0002_initial"),
        ("scheduling", "0001_initial"),
        ("tenants", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="commitment",
            name="contract",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="commitments", to="tenants.contract"
            ),
        ),
        migrations.AddField(
            model_name="metermark",
            name="cluster",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="federation.cluster"
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="attempt",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="runs", to="scheduling.attempt"
            ),
        ),
        migrations.AddConstraint(
            model_name="tierpolicy",
            constraint=models.CheckConstraint(
                condition=models.Q(("default_minutes__lte", models.F("max_minutes"))),
                name="default_within_max",
            ),
        ),
        migrations.AddField(
            model_name="workload",
            name="cluster",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="federation.cluster",
            ),
        ),
        migrations.AddField(
            model_name="workload",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="workloads",
                to="tenants.project",
            ),
        ),
        migrations.AddField(
            model_name="workload",
            name="user",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="workload",
            name="wanted_cluster",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="federation.cluster",
            ),
        ),
        migrations.AddField(
            model_name="attempt",
            name="workload",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="attempts",
                to="scheduling.workload",
            ),
        ),
        migrations.AddField(
            model_name="workloaddependency",
            name="parent",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="scheduling.workload"
            ),
        ),
        migrations.AddField(
            model_name="workloaddependency",
            name="workload",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="dependencies",
                to="scheduling.workload",
            ),
        ),
        migrations.AddConstraint(
            model_name="commitment",
            constraint=models.CheckConstraint(
                condition=models.Q(("starts__lt", models.F("ends"))), name="commitment_term"
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(fields=["-created_at"], name="workloads_by_age"),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(fields=["project", "-created_at"], name="workloads_by_project"),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("unplaced", True)), fields=["created_at"], name="global_queue"
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["project"], name="unfinished_workloads"
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(condition=models.Q(("mail_due", True)), fields=["ended_at"], name="mail_due"),
        ),
        migrations.AddConstraint(
            model_name="workload",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("user", "idempotency_key", "project"),
                name="one_workload_for_a_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="workload",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("ended_at__isnull", False), ("state__in", ["succeeded", "failed", "cancelled"])
                    ),
                    models.Q(
                        models.Q(("state__in", ["succeeded", "failed", "cancelled"]), _negated=True),
                        ("ended_at", None),
                    ),
                    _connector="OR",
                ),
                name="finished_workloads_have_an_end",
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["cluster", "slurm_job_id"], name="attempts_by_job"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["cluster"], name="open_attempts"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("workload", "number"), name="attempt_number"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)), fields=("workload",), name="one_open_attempt"
            ),
        ),
    ]
