"""Whose project an endpoint's replicas run in."""

from django.db import transaction
from django_scopes import scopes_disabled

from inference.models import Endpoint
from scheduling.actions.house import HOUSE, move_in
from tenants.actions.members import remove_member
from tenants.models import Project, User
from tenants.models.users import SERVING_EMAIL


@transaction.atomic
@scopes_disabled()
def lodge(endpoint: Endpoint) -> tuple[Project, User]:
    """The project in which its replicas run, and the user that they run as. Either is made if need be."""
    if endpoint.private:
        assert endpoint.project is not None
        assert endpoint.user is not None
        return endpoint.project, endpoint.user
    return move_in(endpoint.project)


@scopes_disabled()
def vacate(project: Project) -> None:
    """The serving user leaves a project with its last pinned model."""
    pinned = Endpoint.objects.filter(project=project, private=False, url="", retired_at=None)
    lodger = project.memberships.filter(user__email=SERVING_EMAIL)
    if not project.tenant.house and lodger.exists() and not pinned.exists():
        remove_member(HOUSE, project, SERVING_EMAIL)
