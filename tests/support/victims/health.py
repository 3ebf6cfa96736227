"""What the walk over all routes needs to know of health rules and incidents."""

from django.utils import timezone

from federation.models import Cluster, Machine
from scheduling.models import HealthRule, Incident, Shortfall

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ("api:health-rule-", "api:incident-")
FIELDS = {"signal": "bmc_critical"}


def add_incident(cluster, text):
    Shortfall.objects.create(cluster=cluster, gpu_model="h100", promised=8, working=0)
    return Incident.objects.create(
        machine=Machine.objects.create(cluster=cluster, name=f"{text} of an incident"),
        rule=HealthRule.objects.create(name=f"{text} {cluster}", signal="bmc_critical", check_script=text),
        remedy="reset",
        stage="open",
        finding=text,
        note=text,
        course=[["open", timezone.now().isoformat(), text]],
    )


def furnish(scene):
    incident = add_incident(Cluster.objects.get(name="hq"), "confidential")
    return {"incidents": incident.pk, "health-rules": incident.rule_id}
