"""What the walk over all routes needs to know of deployments."""

from scheduling.models import Deployment

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ("api:deployment-",)
FIELDS = {"stage": "planning", "number": 1}


def furnish(scene):
    tally = {"task": "confidential", "ok": 1, "changed": 1, "failed": 1, "unreachable": 0}
    deployment = Deployment.objects.create(cluster="annex", requester="confidential", hosts={"n1": tally})
    for outcome in ("changed", "failed"):
        deployment.steps.create(stage="planning", host="n1", task="confidential", outcome=outcome)
    return {"deployments": deployment.pk}
