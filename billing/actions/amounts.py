from decimal import Decimal

from billing.rating.money import in_currency, minor_places
from tenants.errors import Refused
from tenants.models import Tenant, TermsVersion

MOST = 10**15


def check_amount(amount: Decimal, currency: str) -> None:
    if not amount.is_finite() or abs(amount) > MOST:
        raise Refused("That amount is too large.", "amount")
    if amount != in_currency(amount, currency):
        raise Refused(
            f"An amount in {currency} has {minor_places(currency)} decimal places at most.", "amount"
        )


def currency_for(tenant: Tenant, named: str) -> str:
    """It may be left out while the tenant's contracts have only one."""
    theirs = sorted(
        set(TermsVersion.objects.filter(contract__tenant=tenant).values_list("currency", flat=True))
    )
    if tenant.house or not theirs:
        raise Refused(f"Tenant {tenant.slug} has no contract that is billed.", "tenant")
    if named.upper() in theirs or (not named and len(theirs) == 1):
        return named.upper() or theirs[0]
    raise Refused(f"Name a currency of {tenant.slug}'s contracts: {' or '.join(theirs)}.", "currency")
