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
            model_name="commitment",
            name="stands_in_for",
            field=models.ForeignKey(
                blank=True,
                help_text="A commitment on a lost cluster, which has that many fewer GPUs meanwhile.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="scheduling.commitment",
            ),
        ),
        migrations.AddField(
            model_name="maintenance",
            name="cluster",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="federation.cluster"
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
            model_name="occupancy",
            name="cluster",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="federation.cluster"
            ),
        ),
        migrations.AddConstraint(
            model_name="placementpolicy",
            constraint=models.CheckConstraint(condition=models.Q(("id", 1)), name="one_placement_policy"),
        ),
        migrations.AddField(
            model_name="quota",
            name="cluster",
            field=models.ForeignKey(
                blank=True,
                help_text="Empty counts them all.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="federation.cluster",
            ),
        ),
        migrations.AddField(
            model_name="quota",
            name="institution",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="tenants.institution",
            ),
        ),
        migrations.AddField(
            model_name="quota",
            name="project",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="tenants.project",
            ),
        ),
        migrations.AddField(
            model_name="quota",
            name="tenant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.tenant"
            ),
        ),
        migrations.AddField(
            model_name="quotaoverride",
            name="quota",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="overrides", to="scheduling.quota"
            ),
        ),
        migrations.AddField(
            model_name="quotawarning",
            name="quota",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="warnings", to="scheduling.quota"
            ),
        ),
        migrations.AddField(
            model_name="reservation",
            name="cluster",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="federation.cluster"
            ),
        ),
        migrations.AddField(
            model_name="reservation",
            name="project",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="reservations", to="tenants.project"
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="attempt",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="runs", to="scheduling.attempt"
            ),
        ),
        migrations.AddField(
            model_name="share",
            name="cluster",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="federation.cluster"
            ),
        ),
        migrations.AddField(
            model_name="share",
            name="quota",
            field=models.ForeignKey(
                blank=True,
                help_text="Empty: the ceiling.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="shares",
                to="scheduling.quota",
            ),
        ),
        migrations.AddField(
            model_name="share",
            name="tenant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.tenant"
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
            name="ran_on",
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
            name="reservation",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="scheduling.reservation",
            ),
        ),
        migrations.AddField(
            model_name="workload",
            name="state_volume",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="federation.volume",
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
        migrations.AddConstraint(
            model_name="maintenance",
            constraint=models.CheckConstraint(
                condition=models.Q(("starts__lt", models.F("ends"))), name="maintenance_term"
            ),
        ),
        migrations.AddConstraint(
            model_name="quota",
            constraint=models.UniqueConstraint(
                fields=("tenant", "project", "institution", "cluster", "gpu_model", "per"),
                name="one_quota_of_a_kind",
                nulls_distinct=False,
            ),
        ),
        migrations.AddConstraint(
            model_name="quota",
            constraint=models.CheckConstraint(
                condition=models.Q(("project", None), ("institution", None), _connector="OR"),
                name="quota_has_one_holder",
            ),
        ),
        migrations.AddConstraint(
            model_name="quotawarning",
            constraint=models.UniqueConstraint(
                fields=("quota", "period_starts", "amount", "percent"), name="warned_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="reservation",
            constraint=models.CheckConstraint(
                condition=models.Q(("starts__lt", models.F("ends"))), name="reservation_term"
            ),
        ),
        migrations.AddConstraint(
            model_name="share",
            constraint=models.UniqueConstraint(
                fields=("tenant", "quota", "cluster", "account", "unix_user", "partition"),
                name="one_share_for_a_limit",
                nulls_distinct=False,
            ),
        ),
        migrations.AddConstraint(
            model_name="share",
            constraint=models.CheckConstraint(
                condition=models.Q(("granted__lte", models.F("held"))), name="share_is_held"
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
