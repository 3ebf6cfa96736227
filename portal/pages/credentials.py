"""What the lists of tokens and of keys share."""

from datetime import UTC, datetime

from django.db.models import Q, Value
from django.db.models.functions import Coalesce, Lower
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from portal.pages.listing import Filter, Sort

NEVER = datetime(1970, 1, 1, tzinfo=UTC)


def works() -> Q:
    return Q(revoked_at=None, expires_at__gt=timezone.now())


STATES = Filter(
    "state",
    _("State"),
    _("Any state"),
    [("working", _("Working")), ("ended", _("Revoked or expired"))],
    lambda state: works() if state == "working" else ~works(),
)


def sorts(title: StrOrPromise) -> list[Sort]:
    return [
        Sort("name", title, Lower("name")),
        Sort("used", gettext("Last used"), Coalesce("last_used_at", Value(NEVER)), descending=True),
        Sort("expires", gettext("Expires"), "expires_at"),
    ]
