"""The sockets of the staff's live pages. Their "map" is the whole of the page."""

from collections.abc import Mapping
from typing import Any

from portal.admin.federation.page import draw_federation
from portal.admin.racks import draw_racks
from portal.live.consumers import Updates
from portal.live.door import staff_on
from portal.live.publishing import FLEET, MACHINES, STAFF
from tenants.access import Actor


class FederationUpdates(Updates):
    def viewer(self, scope: Mapping[str, Any]) -> Actor | None:
        return staff_on(scope)

    def groups_of(self, actor: Actor) -> list[str]:
        return [STAFF]

    def draw(self, actor: Actor) -> str:
        return draw_federation()


class RackUpdates(FederationUpdates):
    rest_seconds = 1.5  # readings come all the time

    def groups_of(self, actor: Actor) -> list[str]:
        return [MACHINES, FLEET]

    def draw(self, actor: Actor) -> str:
        return draw_racks()
