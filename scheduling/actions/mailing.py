"""Mail that is due. A mail server that is away delays it, and loses none."""

import logging
import smtplib
from collections.abc import Callable
from typing import TypeVar

from django.core.mail import EmailMessage
from django.db import transaction
from django.db.models import Q, QuerySet
from django.template.loader import render_to_string

from scheduling.models import Quota, QuotaWarning, Workload
from tenants.models import Affiliation, Membership, Role, Tenant
from tenants.models.projects import SUBMITTING_ROLES

log = logging.getLogger(__name__)
Row = TypeVar("Row", Workload, QuotaWarning)


def _subject(tenant: Tenant, words: str) -> str:
    return " ".join(f"[{tenant.name}] {words}".split())


def _ending(workload: Workload) -> EmailMessage:
    assert workload.user is not None
    tenant = workload.project.tenant
    subject = _subject(tenant, f"{workload.name} {workload.state} ({workload})")
    context = {"workload": workload, "url": f"{tenant.portal_url}/workloads/{workload}/"}
    return EmailMessage(
        subject, render_to_string("mail/workload_ended.txt", context), to=[workload.user.email]
    )


def _concerned(quota: Quota) -> list[str]:
    """The tenant's owners, and the people whose work it counts. Of a whole tenant's, the projects' admins."""
    if quota.project:
        counted = Q(project=quota.project, role__in=SUBMITTING_ROLES)
    elif quota.institution:
        counted = Q(user__in=Affiliation.objects.filter(institution=quota.institution).values("user"))
    else:
        counted = Q(role=Role.ADMIN)
    members = Membership.objects.filter(
        counted | Q(role=Role.OWNER), tenant=quota.tenant, user__is_active=True
    )
    return sorted(set(members.values_list("user__email", flat=True)))


def _warning(warning: QuotaWarning) -> EmailMessage:
    quota = warning.quota
    context = {"warning": warning, "quota": quota, "url": f"{quota.tenant.portal_url}/quotas/"}
    subject = _subject(quota.tenant, f"{warning.percent}% of {quota.title} is used")
    return EmailMessage(subject, render_to_string("mail/quota_warning.txt", context), bcc=_concerned(quota))


def _send(due: QuerySet[Row], message: Callable[[Row], EmailMessage]) -> None:
    while True:
        with transaction.atomic():
            row = due.select_for_update(skip_locked=True, no_key=True, of=("self",)).first()
            if row is None:
                return
            try:
                message(row).send()
            except smtplib.SMTPRecipientsRefused:
                log.warning("The mail server refuses the addresses for %s", row)
            except OSError as error:
                log.warning("Mail can't be sent just now: %s", error)
                return
            due.filter(pk=row.pk).update(mail_due=False)


def mail_endings() -> None:
    _send(Workload.objects.filter(mail_due=True, ended_at__isnull=False).order_by("ended_at"), _ending)


def mail_warnings() -> None:
    _send(QuotaWarning.objects.filter(mail_due=True).order_by("pk"), _warning)
