"""Celery's door. As in `scheduling.tasks`, a message carries no authority, and the scope is lifted here."""

from celery import shared_task
from django_scopes import scopes_disabled

from portal.approvals.actions import withdraw_orphans
from portal.approvals.expiry import give_notices
from scheduling.actions.stopping import cancel_work_of_expired_projects
from scheduling.tasks import each_alone


@shared_task(name="approvals.tick")
@scopes_disabled()
def tick() -> None:
    each_alone([give_notices, cancel_work_of_expired_projects, withdraw_orphans])
