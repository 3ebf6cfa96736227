from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from inference.actions.evaluations import submit_evaluation
from inference.api.endpoints import count, text
from scheduling.api.serializers import WorkloadSerializer
from scheduling.visibility import find_workload
from tenants.api.door import Door
from tenants.api.inputs import Input


class EvaluationInput(Input):
    project = serializers.CharField()
    model = serializers.CharField()
    prompts = serializers.CharField(
        default="", allow_blank=True, trim_whitespace=False, help_text="The text of a JSON Lines file."
    )
    path = text("Instead of `prompts`: such a file on one of the project's volumes.")
    name = text()
    concurrency = count("Requests at once.")
    max_tokens = count("For each answer.")


class Evaluations(Door):
    @extend_schema(request=EvaluationInput, responses={201: WorkloadSerializer})
    def post(self, request: Request) -> Response:
        """Run a file of prompts against a model, at the lowest priority. Follow it under `workloads/`."""
        fields = self.body(EvaluationInput)
        project, prompts = self.actor.project(fields.pop("project")), fields.pop("prompts").encode()
        workload = submit_evaluation(self.actor, project, prompts=prompts, **fields)
        return Response(WorkloadSerializer(find_workload(self.actor, workload.pk)).data, status=201)
