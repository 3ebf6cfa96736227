"""One socket for each open page. It sends {"refresh": true} and, to the dashboard, {"map": HTML}."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.template.loader import render_to_string

from portal.live.door import member_on
from portal.live.publishing import FLEET, SHARED_MODELS, tenant_group
from portal.pages.fleet_map import fleet_map
from portal.viewer import reading_on_socket
from tenants.access import Actor

log = logging.getLogger(__name__)

# Also keeps proxies from closing an idle socket, and makes up for messages that Redis lost.
HEARTBEAT_SECONDS = 20.0
PAUSE_SECONDS = 0.5
NOT_A_MEMBER = 4403
TRY_AGAIN = 4503


class Updates(AsyncJsonWebsocketConsumer):
    rest_seconds = 0.0  # a further pause after each look

    def __init__(self, *, with_map: bool = False) -> None:
        super().__init__()
        self.with_map = with_map
        self.groups = []  # Channels leaves these when the socket closes
        self.due = asyncio.Event()
        self.refresh_at = 0.0
        self.sender: asyncio.Task[None] | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            if self.sender:
                self.sender.cancel()

    def viewer(self, scope: Mapping[str, Any]) -> Actor | None:
        return member_on(scope)

    def groups_of(self, actor: Actor) -> list[str]:
        return [tenant_group(actor.member_of.pk), *([FLEET] if self.with_map else [])]

    def draw(self, actor: Actor) -> str:
        if not self.with_map:
            return ""
        return render_to_string("pages/dashboard/map.html", {"clusters": fleet_map(actor)})

    async def connect(self) -> None:
        actor = await database_sync_to_async(self.viewer)(self.scope)
        if actor is None:
            await self.close(NOT_A_MEMBER)
            return
        self.groups = self.groups_of(actor)
        for group in self.groups:
            await self.channel_layer.group_add(group, self.channel_name)
        await self.accept()
        self.sender = asyncio.create_task(self._send_until_closed())

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None, **_: Any) -> None:
        """The browser has nothing to say."""

    async def tenant_changed(self, _event: object) -> None:
        self.refresh_at = 0.0
        self.due.set()

    async def fleet_changed(self, _event: object) -> None:
        self.due.set()

    @database_sync_to_async
    def _look(self) -> str | None:
        """The map, if this page has one. None once the viewer has lost their role or signed out."""
        actor = self.viewer(self.scope)
        if actor is None:
            return None
        with actor.scope(), reading_on_socket(actor, self.scope["headers"]):
            return self.draw(actor)

    async def _send_until_closed(self) -> None:
        try:
            await self._send_updates()
        except Exception:
            log.exception("A live update failed")
            await self.close(TRY_AGAIN)
        else:
            await self.close(NOT_A_MEMBER)

    async def _send_updates(self) -> None:
        """The first goes at once, which is how a page catches up after it has reconnected."""
        shown = ""
        while True:
            self.due.clear()
            began = time.monotonic()
            update: dict[str, object] = {}
            if began >= self.refresh_at:
                update["refresh"], self.refresh_at = True, began + HEARTBEAT_SECONDS
            fleet = await self._look()
            if fleet is None:
                return
            if fleet != shown:
                update["map"] = shown = fleet
            if update:
                await self.send_json(update)
            # The busier the server or the bigger the fleet, the more changes share one update.
            pause = PAUSE_SECONDS + self.rest_seconds + 4 * (time.monotonic() - began)
            await asyncio.sleep(min(pause, HEARTBEAT_SECONDS / 2))
            with suppress(TimeoutError):
                await asyncio.wait_for(self.due.wait(), self.refresh_at - time.monotonic())


class ModelUpdates(Updates):
    """For pages that show shared models, which are no tenant's."""

    def groups_of(self, actor: Actor) -> list[str]:
        return [*super().groups_of(actor), SHARED_MODELS]
