"""A provider's word for an address is enough only while the account is worth nothing beyond its tenant."""

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _
from django_scopes import scopes_disabled

from tenants.actions.letters import post_letter
from tenants.models import Membership, Tenant, User
from tenants.models.identities import Identity


@scopes_disabled()
def in_doubt() -> QuerySet[Identity]:
    """Those whose account has since been given something by someone else. Confirming by mail ends it."""
    elsewhere = Membership.objects.filter(user=OuterRef("user")).exclude(tenant=OuterRef("provider__tenant"))
    own_account = Q(user__unix_name="") | Q(user__unix_managed=True) | Q(user__unix_name=F("unix_name"))
    given = Q(questioned=True) | Q(Exists(elsewhere)) | Q(user__is_superuser=True) | ~own_account
    return Identity.objects.filter(given, confirmed=False)


def doubted() -> Exists:
    """Of rows with a user and a tenant, such as tokens: they may have been made by such an identity."""
    return Exists(in_doubt().filter(user=OuterRef("user"), provider__tenant=OuterRef("tenant")))


def withheld() -> Exists:
    """Of memberships: another tenant's identity in doubt may have left code in the user's Unix account."""
    return Exists(in_doubt().filter(~Q(provider__tenant=OuterRef("tenant")), user=OuterRef("user")))


@scopes_disabled()
def question_identities(user: User, giver: Tenant) -> None:
    """The doubt outlasts the role that caused it, as the files that they make with it do."""
    unsure = Identity.objects.filter(user=user, confirmed=False, questioned=False)
    for identity in unsure.exclude(provider__tenant=giver).select_related("provider__tenant"):
        unsure.filter(pk=identity.pk).update(questioned=True)
        provider = identity.provider
        body = _(
            "Your account now reaches beyond %(tenant)s, so we need to know that this address is yours. "
            "Sign in with %(provider)s, and you will be sent a link. Until then, your API tokens and SSH "
            "keys there are paused."
        ) % {"tenant": provider.tenant, "provider": provider.name}
        link = f"{provider.tenant.home_url}/accounts/login/"
        post_letter(provider.tenant, [user.email], _("Sign in again"), body, link=link, button=_("Sign in"))


@scopes_disabled()
def login_stands(identity_id: int, epoch: int) -> bool:
    current = Identity.objects.filter(
        pk=identity_id,
        epoch=epoch,
        state=Identity.State.ACTIVE,
        provider__enabled=True,
        user__is_superuser=False,
    )
    return current.exclude(Exists(in_doubt().filter(pk=OuterRef("pk")))).exists()
