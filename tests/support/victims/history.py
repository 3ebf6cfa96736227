"""What the walk over all routes needs to know of imported accounting and the ledger's checks."""

from federation.models import Cluster
from tests.support.history import grow_history

PUBLIC = set()
SHARED_OBJECTS = set()
STAFF_OBJECTS = ("api:imported-account-", "api:ledger-")
FIELDS = {}


def furnish(scene):
    rows = grow_history(scene.world.staff, scene.victim, Cluster.objects.first(), "confidential")
    names = ("imported-accounts", "ledger-checks", "ledger-differences")
    return {name: row.pk for name, row in zip(names, rows, strict=True)}
