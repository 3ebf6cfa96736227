"""Mail that is due. A mail server that is away delays it, and loses none."""

import logging
import smtplib
from collections.abc import Callable
from typing import Any, TypeVar

from django.core.mail import EmailMessage
from django.db import transaction
from django.db.models import Q, QuerySet
from django.template.loader import render_to_string

from scheduling.actions.idle_mail import idle_warning, mark_mailed
from scheduling.models import Quota, QuotaWarning, Workload
from scheduling.models.telemetry import IdleSpell
from tenants.mail import branded
from tenants.models import Affiliation, Letter, Membership, Role
from tenants.models.projects import SUBMITTING_ROLES

log = logging.getLogger(__name__)
Row = TypeVar("Row", Workload, QuotaWarning, Letter, IdleSpell)
FOR_GOOD = 500  # SMTP's codes from here up say that trying again is no use


def _ending(workload: Workload) -> EmailMessage:
    assert workload.user is not None
    tenant = workload.project.tenant
    return branded(
        tenant,
        [workload.user.email],
        f"{workload.name} {workload.state} ({workload})",
        render_to_string("mail/workload_ended.txt", {"workload": workload}),
        f"{tenant.portal_url}/workloads/{workload}/",
        "Output and details",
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
    return branded(
        quota.tenant,
        _concerned(quota),
        f"{warning.percent}% of {quota.title} is used",
        render_to_string("mail/quota_warning.txt", {"warning": warning, "quota": quota}),
        f"{quota.tenant.portal_url}/quotas/",
        "Quotas and their use",
    )


def _letter(letter: Letter) -> EmailMessage:
    return branded(letter.tenant, letter.recipients, letter.subject, letter.body, letter.link, letter.button)


def _no_longer_due(rows: QuerySet[Any]) -> object:
    return rows.update(mail_due=False)


def _send(
    due: QuerySet[Row],
    message: Callable[[Row], EmailMessage],
    done: Callable[[QuerySet[Row]], object] = _no_longer_due,
) -> None:
    while True:
        with transaction.atomic():
            row = due.select_for_update(skip_locked=True, no_key=True, of=("self",)).first()
            if row is None:
                return
            try:
                message(row).send()
            except (smtplib.SMTPRecipientsRefused, ValueError):
                log.warning("The addresses for %s are refused", row)
            except OSError as error:
                if not isinstance(error, smtplib.SMTPDataError) or error.smtp_code < FOR_GOOD:
                    log.warning("Mail can't be sent just now: %s", error)
                    return
                log.warning("The mail server refuses %s: %s", row, error)
            done(due.filter(pk=row.pk))


def mail_endings() -> None:
    _send(Workload.objects.filter(mail_due=True, ended_at__isnull=False).order_by("ended_at"), _ending)


def mail_warnings() -> None:
    _send(QuotaWarning.objects.filter(mail_due=True).order_by("pk"), _warning)
    _send(IdleSpell.objects.filter(mail_due=True, ended_at=None).order_by("pk"), idle_warning, mark_mailed)


def mail_letters() -> None:
    _send(Letter.objects.all(), _letter, QuerySet.delete)
