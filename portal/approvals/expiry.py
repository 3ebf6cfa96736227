"""Warning a project's people of its end. Access closes by the clock, whether or not this has run."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from inference.counters import tell_gateways
from inference.gateway.names import Part
from portal.approvals.effects import local
from portal.approvals.reading import WAITING
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.actions.tenants import announce
from tenants.models import Membership, Project, Role, Tenant
from tenants.models.approvals import Kind, TermNotice
from tenants.models.projects import SUBMITTING_ROLES
from tenants.models.users import SERVING_EMAIL

CLOCK = Actor(rule="a project's term ends")
NOTICE_DAYS = (0, 1, 7, 30)


def _write(project: Project, expires_at: datetime, *, over: bool) -> None:
    words = {"name": " ".join(project.name.split()), "slug": project.slug, "when": local(expires_at)}
    if over:
        subject = _("%(name)s has expired")
        news = _("The project %(slug)s expired on %(when)s. Until it is renewed:")
    else:
        subject = _("%(name)s expires on %(when)s")
        news = _("The project %(slug)s expires on %(when)s. From then until it is renewed:")
    lines = [
        news % words,
        _("No new work starts, its keys don't work, and its notebooks, services and models stop."),
        _("Its files and its usage stay, and can still be read."),
    ]
    link, button = (
        f"{reverse('request-new', args=[Kind.RENEWAL])}?project={project.slug}",
        _("Ask to renew it"),
    )
    if renewal := project.approvals.filter(WAITING, kind=Kind.RENEWAL).first():
        lines.append(_("A renewal is waiting for approval."))
        link, button = reverse("request", args=[renewal.pk]), _("See the request")
    concerned = Q(project=project, role__in=SUBMITTING_ROLES) | Q(tenant=project.tenant, role=Role.OWNER)
    people = Membership.objects.filter(concerned, user__is_active=True).exclude(user__email=SERVING_EMAIL)
    post_letter(
        project.tenant,
        people.values_list("user__email", flat=True),
        subject % words,
        "\n\n".join(lines),
        link=project.tenant.portal_url + link,
        button=button,
    )


@transaction.atomic
def _give_notice(project: Project, days: int) -> None:
    expires_at = project.expires_at
    assert expires_at is not None
    unchanged = Project.objects.select_for_update(no_key=True).filter(pk=project.pk, expires_at=expires_at)
    if not unchanged.exists():
        return
    if not TermNotice.objects.get_or_create(project=project, expires_at=expires_at, days=days)[1]:
        return
    _write(project, expires_at, over=not days)
    action = "project.expiry_warning" if days else "project.expire"
    audit.record(CLOCK, action, project, project.tenant, expires_at=expires_at.isoformat())
    if not days:
        announce(CLOCK, project.tenant, f"Project {project} expired")
        tell_gateways(Part.KEYS)


def give_notices() -> None:
    """The nearest first, and it stands for any earlier one that was missed."""
    now = timezone.now()
    living = Project.objects.exclude(tenant__state=Tenant.State.OFFBOARDED).select_related("tenant")
    for days in NOTICE_DAYS:
        told = TermNotice.objects.filter(
            project=OuterRef("pk"), expires_at=OuterRef("expires_at"), days__lte=days
        )
        for project in living.filter(~Exists(told), expires_at__lte=now + timedelta(days=days)):
            _give_notice(project, days)
