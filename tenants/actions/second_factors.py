from allauth.mfa.models import Authenticator
from django.db import transaction
from django.db.models import F

from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.letters import post_letter
from tenants.errors import Refused
from tenants.models import User


@transaction.atomic
def reset_second_factor(actor: Actor, user: User, reason: str) -> None:
    """For someone who has lost both their authenticator app and their recovery codes."""
    actor.require_staff()
    if user == actor.user:
        raise Refused("Ask another member of staff to reset yours.")
    if Authenticator.objects.filter(user=user).delete()[0]:
        User.objects.filter(pk=user.pk).update(
            login_epoch=F("login_epoch") + 1
        )  # one may be on the lost device
        audit.record(actor, "user.reset_mfa", user, None, reason=reason)
        body = "Staff removed your authenticator app and recovery codes. Add an app when you sign in."
        post_letter(None, [user.email], "Two-step sign-in was turned off", body)
