"""Telling deciders that a request waits, and its requester what came of it."""

from django.conf import settings
from django.urls import reverse
from django.utils.translation import gettext as _

from portal.approvals.effects import Change, Effect
from tenants.actions.letters import post_letter
from tenants.models import Membership, Role, User
from tenants.models.approvals import Approval


def _page(approval: Approval) -> str:
    return f"{approval.tenant.portal_url}{reverse('request', args=[approval.pk])}"


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def tell_deciders(approval: Approval, effect: Effect) -> None:
    """Staff hear of an owners' matter only if no other owner could decide it."""
    words = {"who": approval.requester.email, "tenant": approval.tenant.name, "title": approval.title}
    body = _paragraphs(
        _("%(who)s of %(tenant)s asks for this: %(title)s") % words,
        approval.reason,
        "\n".join(map(str, effect.changes)),
    )
    subject, button = _("To approve: %s") % approval.title, _("Review the request")
    others = User.objects.filter(is_active=True).exclude(pk=approval.requester_id)
    owning = Membership.objects.filter(tenant=approval.tenant, role=Role.OWNER).values("user")
    owners = list(others.filter(pk__in=owning).values_list("email", flat=True))
    if owners and approval.desk == Approval.Desk.OWNERS:
        post_letter(approval.tenant, owners, subject, body, link=_page(approval), button=button)
    else:
        staff = others.filter(is_superuser=True).values_list("email", flat=True)
        link = settings.URL_BASE + reverse("admin:tenants_approval_change", args=[approval.pk])
        post_letter(None, staff, subject, body, link=link, button=button)


def tell_requester(approval: Approval) -> None:
    words = {"who": approval.decided_by, "title": approval.title}
    if approval.state == Approval.State.APPROVED:
        subject, verdict = _("Approved: %(title)s"), _("Your request was approved by %(who)s.")
    else:
        subject, verdict = _("Rejected: %(title)s"), _("Your request was rejected by %(who)s.")
    changes = "\n".join(str(Change(**change)) for change in approval.changes)
    post_letter(
        approval.tenant,
        [approval.requester.email] if approval.requester.is_active else [],
        subject % words,
        _paragraphs(verdict % words, approval.note, changes),
        link=_page(approval),
        button=_("See the request"),
    )
