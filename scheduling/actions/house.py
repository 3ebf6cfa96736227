"""The operator's own tenant and user, for shared models' replicas and for nodes' check jobs."""

from datetime import UTC, datetime
from itertools import count

from django.conf import settings
from django.utils import timezone

from scheduling.actions.contracts import sign_contract
from scheduling.reading.house import HOUSE_PROJECT, house_project
from tenants.access import Actor
from tenants.actions.contracts import Terms
from tenants.actions.members import set_role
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


def move_in(project: Project | None = None) -> tuple[Project, User]:
    """Make the operator's user a member of that project, or of its own. Either is made if need be."""
    project, user = project or house_project() or _found_house(), ensure_user(SERVING_EMAIL)
    update_user(HOUSE, user, name="Model serving", unix_name=settings.SERVING_USER)
    set_role(HOUSE, project, SERVING_EMAIL, Role.MEMBER)
    return project, user
