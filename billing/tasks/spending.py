from celery import shared_task
from django.utils import timezone
from django_scopes import scopes_disabled

from billing.actions.holdings import meter_holdings
from billing.actions.spending import count_spending
from scheduling.tasks import each_alone
from tenants.locks import try_lock
from tenants.models import Tenant


@shared_task(name="billing.count_spending")
@scopes_disabled()
def tick() -> None:
    with try_lock("the billing tick") as held:
        if held:
            tenants = list(Tenant.objects.filter(house=False).exclude(state=Tenant.State.OFFBOARDED))
            each_alone([lambda: meter_holdings(timezone.now()), lambda: count_spending(tenants)])
