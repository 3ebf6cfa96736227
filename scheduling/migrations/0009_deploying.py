import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("federation", "0006_deploying"),
        ("scheduling", "0008_health_rules"),
    ]

    operations = [
        migrations.AddField(
            model_name="clusterpolicy",
            name="preview",
            field=models.JSONField(
                blank=True, help_text="While it is observed: what would change.", null=True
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
                    ("loan", "Loan"),
                ],
                default="training",
                max_length=12,
            ),
        ),
        migrations.CreateModel(
            name="Deployment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "cluster",
                    models.CharField(
                        max_length=40,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z0-9]([a-z0-9-]*[a-z0-9])?\\Z",
                                "Use lower-case letters, digits and inner hyphens.",
                            )
                        ],
                    ),
                ),
                ("requester", models.CharField(max_length=300)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("installing", "Installing"),
                            ("planning", "Planning"),
                            ("emptying", "Emptying"),
                            ("applying", "Applying"),
                            ("accepting", "Accepting"),
                            ("planned", "Planned"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                        ],
                        default="planning",
                        max_length=10,
                    ),
                ),
                (
                    "nodes",
                    models.JSONField(
                        default=list, help_text="Those that it is to have, apart from cloud machines."
                    ),
                ),
                (
                    "hosts",
                    models.JSONField(
                        default=dict, help_text="Each one's last task, and its counts of outcomes."
                    ),
                ),
                (
                    "reports",
                    models.PositiveIntegerField(
                        default=0, help_text="The number of the last one that was taken."
                    ),
                ),
                (
                    "checks",
                    models.JSONField(default=list, help_text="The ids of its acceptance jobs' workloads."),
                ),
                ("reason", models.TextField(blank=True, help_text="What it waits for, or why it failed.")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("heard_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "ordering": ["-id"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)),
                        fields=("cluster",),
                        name="one_deployment_at_a_time",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="DeploymentStep",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "stage",
                    models.CharField(
                        choices=[
                            ("installing", "Installing"),
                            ("planning", "Planning"),
                            ("emptying", "Emptying"),
                            ("applying", "Applying"),
                            ("accepting", "Accepting"),
                            ("planned", "Planned"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                        ],
                        max_length=10,
                    ),
                ),
                ("host", models.CharField(max_length=255)),
                ("task", models.CharField(max_length=300)),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("ok", "Ok"),
                            ("changed", "Changed"),
                            ("failed", "Failed"),
                            ("unreachable", "Unreachable"),
                        ],
                        max_length=12,
                    ),
                ),
                ("detail", models.TextField(blank=True)),
                ("at", models.DateTimeField(auto_now_add=True)),
                (
                    "deployment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="scheduling.deployment",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Loan",
            fields=[
                (
                    "workload",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="loan",
                        serialize=False,
                        to="scheduling.workload",
                    ),
                ),
                (
                    "node",
                    models.CharField(
                        blank=True, help_text="The one that it has, or last had.", max_length=255
                    ),
                ),
                ("open", models.BooleanField(default=False, help_text="The node takes the tenant's pods.")),
                ("lent_at", models.DateTimeField(blank=True, null=True)),
                (
                    "due_at",
                    models.DateTimeField(blank=True, help_text="When its time limit ends it.", null=True),
                ),
                (
                    "trouble",
                    models.TextField(blank=True, help_text="Why the node that it holds is not open."),
                ),
                ("troubled_since", models.DateTimeField(blank=True, null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="federation.cluster"
                    ),
                ),
            ],
            options={
                "ordering": ["-workload__created_at"],
            },
        ),
    ]
