from django.db.models import QuerySet
from rest_framework import mixins, serializers
from rest_framework.viewsets import GenericViewSet

from tenants.api.door import Door
from tenants.api.filters import filtered_by
from tenants.models import User


class UnixNameSerializer(serializers.ModelSerializer[User]):
    class Meta:
        model = User
        fields = ["email", "unix_name"]


class UnixNames(Door, mixins.ListModelMixin, GenericViewSet[User]):
    """Staff only. Whose Unix account is whose."""

    queryset = User.objects.none()
    filterset_class = filtered_by(email="email", unix_name="unix_name")
    serializer_class = UnixNameSerializer

    def get_queryset(self) -> QuerySet[User]:
        self.actor.require_staff()
        return User.objects.exclude(unix_name="")
