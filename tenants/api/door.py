"""Every API view authenticates a token and enters its tenant's scope before it does anything else."""

from contextlib import ExitStack
from typing import Any, TypeVar

from django.http import HttpRequest
from django.http.response import HttpResponseBase
from rest_framework.request import Request
from rest_framework.serializers import BaseSerializer
from rest_framework.views import APIView

from tenants.access import Actor

S = TypeVar("S", bound=BaseSerializer[Any])


class Door(APIView):
    actor: Actor

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        with ExitStack() as self._scope:
            return super().dispatch(request, *args, **kwargs)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        assert isinstance(request.auth, Actor)
        self.actor = request.auth
        self._scope.enter_context(self.actor.scope())

    def body(self, serializer: type[S]) -> Any:
        return validated(serializer(data=self.request.data))

    def query(self, serializer: type[S]) -> Any:
        return validated(serializer(data=self.request.query_params.dict()))


def validated(serializer: BaseSerializer[Any]) -> Any:
    serializer.is_valid(raise_exception=True)
    return serializer.validated_data
