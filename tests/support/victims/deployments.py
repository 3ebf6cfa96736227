"""What the walk over all routes needs to know of deployments."""

from scheduling.models import Deployment

PUBLIC = set()
SHARED_OBJECTS = {
    f"api:deployment-{route}" for route in ("detail", "report", "empty", "accept", "end", "steps")
}
STAFF_OBJECTS = ()
FIELDS = {"stage": "planning", "number": 1}


def add_deployment(cluster, text):
    tally = {"task": text, "ok": 1, "changed": 1, "failed": 1, "unreachable": 0}
    deployment = Deployment.objects.create(cluster=cluster, requester=text, reason=text, hosts={"n1": tally})
    for outcome in ("changed", "failed"):
        deployment.steps.create(stage="planning", host="n1", task=text, outcome=outcome, detail=text)
    return deployment


def furnish(scene):
    return {"deployments": add_deployment("annex", "confidential").pk}
