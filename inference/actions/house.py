"""The operator's own tenant and user, for the replicas of models that staff run."""

from datetime import UTC, datetime
from itertools import count

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django_scopes import scopes_disabled

from inference.models import Endpoint
from inference.reading.serving import HOUSE_PROJECT, house_project
from scheduling.actions.contracts import sign_contract
from tenants.access import Actor
from tenants.actions.contracts import Terms
from tenants.actions.members import remove_member, set_role
from tenants.actions.projects import create_project
from tenants.actions.tenants import create_tenant
from tenants.actions.users import ensure_user, update_user
from tenants.locks import lock_until_commit
from tenants.models import Project, Role, Tenant, User
from tenants.models.users import SERVING_EMAIL

HOUSE = Actor(rule="staff's models run as the operator's own user")
SLUG = "operator"
BURST = 10_000
NEVER = datetime(2999, 1, 1, tzinfo=UTC)


def _found_house() -> Project:
    lock_until_commit("the operator's tenant")
    if project := house_project():
        return project
    slugs = (f"{SLUG}-{number}" if number > 1 else SLUG for number in count(1))
    slug = next(slug for slug in slugs if not Tenant.objects.filter(slug=slug).exists())
    tenant = create_tenant(HOUSE, slug, f"{settings.OPERATOR_NAME[:130]} (shared models)")
    tenant.house = True
    tenant.save(update_fields=["house"])
    today = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0)
    # XXX is ISO 4217's code for no currency.
    terms = Terms(reference="SERVING", starts=today, ends=NEVER, currency="XXX", burst=BURST, priority=100)
    sign_contract(HOUSE, tenant, terms)
    return create_project(HOUSE, tenant, HOUSE_PROJECT, "Shared models")


@transaction.atomic
@scopes_disabled()
def lodge(endpoint: Endpoint) -> tuple[Project, User]:
    """The project in which its replicas run, and the user that they run as. Either is made if need be."""
    if endpoint.private:
        assert endpoint.project is not None
        assert endpoint.user is not None
        return endpoint.project, endpoint.user
    project, user = endpoint.project or house_project() or _found_house(), ensure_user(SERVING_EMAIL)
    update_user(HOUSE, user, name="Model serving", unix_name=settings.SERVING_USER)
    set_role(HOUSE, project, SERVING_EMAIL, Role.MEMBER)
    return project, user


@scopes_disabled()
def vacate(project: Project) -> None:
    """The serving user leaves a project with its last pinned model."""
    pinned = Endpoint.objects.filter(project=project, private=False, url="", retired_at=None)
    lodger = project.memberships.filter(user__email=SERVING_EMAIL)
    if not project.tenant.house and lodger.exists() and not pinned.exists():
        remove_member(HOUSE, project, SERVING_EMAIL)
