"""The socket of the staff's federation page. Its "map" is the whole of that page."""

from collections.abc import Mapping
from typing import Any

from portal.admin.federation.page import draw_federation
from portal.live.consumers import Updates
from portal.live.door import staff_on
from portal.live.publishing import STAFF
from tenants.access import Actor


class FederationUpdates(Updates):
    def viewer(self, scope: Mapping[str, Any]) -> Actor | None:
        return staff_on(scope)

    def groups_of(self, actor: Actor) -> list[str]:
        return [STAFF]

    def draw(self, actor: Actor) -> str:
        return draw_federation()
