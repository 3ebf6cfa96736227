from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from scheduling.job_templates import TEMPLATES
from tenants.api.door import Door


class JobTemplateSerializer(serializers.Serializer[Any]):
    slug = serializers.CharField()
    name = serializers.CharField()
    summary = serializers.CharField()
    kind = serializers.CharField(help_text="Submit it with the script.")
    script = serializers.CharField()


class JobTemplates(Door):
    @extend_schema(responses=JobTemplateSerializer(many=True))
    def get(self, request: Request) -> Response:
        """Scripts to start from, for training, a sweep and an evaluation. Each runs as it is."""
        return Response(JobTemplateSerializer(TEMPLATES, many=True).data)
