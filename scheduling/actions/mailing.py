import logging
import smtplib

from django.core.mail import EmailMessage
from django.db import transaction
from django.template.loader import render_to_string

from scheduling.models import Workload

log = logging.getLogger(__name__)


def _message(workload: Workload) -> EmailMessage:
    assert workload.user is not None
    tenant = workload.project.tenant
    subject = " ".join(f"[{tenant.name}] {workload.name} {workload.state} ({workload})".split())
    context = {"workload": workload, "url": f"{tenant.portal_url}/workloads/{workload}/"}
    return EmailMessage(
        subject, render_to_string("mail/workload_ended.txt", context), to=[workload.user.email]
    )


def mail_endings() -> None:
    """Tell the owners who asked. A mail server that is away delays the word, and loses none."""
    due = Workload.objects.filter(mail_due=True, ended_at__isnull=False).order_by("ended_at")
    while True:
        with transaction.atomic():
            workload = due.select_for_update(skip_locked=True, no_key=True, of=("self",)).first()
            if workload is None:
                return
            try:
                _message(workload).send()
            except smtplib.SMTPRecipientsRefused:
                log.warning("The mail server refuses the address of %s's owner", workload)
            except OSError as error:
                log.warning("Mail can't be sent just now: %s", error)
                return
            Workload.objects.filter(pk=workload.pk).update(mail_due=False)
