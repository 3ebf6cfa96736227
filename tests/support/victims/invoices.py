"""What the walk over all routes needs to know of invoices, credits and caps."""

from decimal import Decimal

from django_scopes import scopes_disabled

from billing.actions.adjustments import add_adjustment
from billing.actions.allowances import set_cap, set_grant, set_prepayment
from tests.support.money import JANUARY, at, invoice_for, used
from tests.support.world import FAR_OFF

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ("api:adjustment-",)
FIELDS = {"month": "2024-02", "gpu_hours": 1, "description": "x"}


@scopes_disabled()
def furnish(scene):
    staff, victim, plenty = scene.world.staff, scene.victim, Decimal(10**6)
    used(victim, at(1, 5), user="confidential@victim.example")
    adjustment = add_adjustment(staff, victim.tenant, "confidential", Decimal(5))
    invoice = invoice_for(scene.world, victim, JANUARY)
    line = invoice.lines.filter(use__isnull=False).first()
    return {
        "adjustments": adjustment.pk,
        "caps": set_cap(victim.owner, victim.tenant, plenty).pk,
        "grants": set_grant(staff, victim.tenant, "confidential", plenty, ends=FAR_OFF).pk,
        "prepayments": set_prepayment(staff, victim.tenant, "confidential", plenty).pk,
        **dict.fromkeys(("invoices", "invoice"), invoice.pk),
        **dict.fromkeys(("invoice-lines", "lines"), line.pk),
    }
