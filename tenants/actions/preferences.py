"""What people choose for themselves. It holds in every tenant where they have a role."""

from django.conf import settings
from django.db import transaction
from django.utils.translation import gettext

from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Forbidden, Refused
from tenants.models import User
from tenants.zones import zone_names


@transaction.atomic
def set_preferences(
    actor: Actor,
    *,
    name: str | None = None,
    time_zone: str | None = None,
    theme: str | None = None,
    language: str | None = None,
) -> User:
    """None leaves one as it is. An empty zone, theme or language follows the browser."""
    if actor.user is None or actor.onlooker:
        raise Forbidden(gettext("Only the person whose preferences they are can change them."))
    if time_zone and time_zone not in zone_names():
        words = gettext("There is no time zone “%(name)s”. Use a name such as Europe/Oslo.")
        raise Refused(words % {"name": ascii(time_zone[:64])[1:-1]}, "time_zone")
    if language and language not in (installed := dict(settings.LANGUAGES)):
        words = gettext("That language is not installed. Use one of: %(codes)s.")
        raise Refused(words % {"codes": ", ".join(installed)}, "language")
    user = User.objects.get(pk=actor.user.pk)
    values = {"name": name, "time_zone": time_zone, "theme": theme, "language": language}
    if changed := audit.assign(user, values):
        user.save(update_fields=list(changed))
        audit.record(actor, "user.preferences", user, actor.tenant, **changed)
    return user
