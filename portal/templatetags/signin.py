from django import template
from django_scopes import scope

from tenants.models import Tenant
from tenants.models.identities import Provider

register = template.Library()


@register.simple_tag
def providers_of(tenant: Tenant | None) -> list[Provider]:
    if not tenant:
        return []
    with scope(tenant=tenant):
        return list(Provider.objects.filter(enabled=True).only("slug", "name"))
