from portal.approvals.kinds.base import Ask
from portal.approvals.kinds.budgets import BudgetAsk
from portal.approvals.kinds.models import ModelAsk
from portal.approvals.kinds.projects import ProjectAsk, RenewalAsk
from portal.approvals.kinds.quotas import QuotaAsk
from portal.approvals.kinds.reservations import ReservationAsk
from portal.approvals.kinds.storage import StorageAsk
from tenants.models.approvals import Approval

ASKS: dict[str, type[Ask]] = {
    ask.kind: ask
    for ask in (ProjectAsk, QuotaAsk, BudgetAsk, ReservationAsk, ModelAsk, StorageAsk, RenewalAsk)
}


def ask_of(approval: Approval) -> Ask:
    return ASKS[approval.kind].from_json(approval.asked)
