"""A spawner that submits a Moorage workload, or takes up the one that its user started in the portal."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from jupyterhub.spawner import Spawner

from portal.notebooks.hub.moorage import Moorage, Refusal
from portal.notebooks.hub.records import Place
from portal.notebooks.hub.signing_in import login_of

PAUSE_SECONDS = 0.5


class MoorageSpawner(Spawner):
    notebook = ""
    # JupyterHub also stops a server that it failed to take up, as after a restart. That must end no notebook.
    in_charge = False

    @property
    def moorage(self) -> Moorage:
        return self.authenticator.parent.moorage

    def _live(self) -> Place | None:
        place = self.moorage.places.get(self.user.name)
        return place if place and not place.ended else None

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"notebook": self.notebook}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.notebook = state.get("notebook", "")

    def clear_state(self) -> None:
        super().clear_state()
        self.notebook, self.in_charge = "", False

    async def get_options_form(self) -> str:
        await self.moorage.refresh()
        if self._live() or self.handler is None:
            return ""
        choices = await self.moorage.choices(login_of(self.handler))
        return await self.handler.get_template("choices.html").render_async(choices=choices)

    def options_from_query(self, query_data: object) -> dict[str, str]:
        raise Refusal(400, "A link can't start a notebook. Choose here.")

    async def start(self) -> str:
        login, options = login_of(self.handler), self.user_options
        self.orm_spawner.user_options = {}  # or JupyterHub would ask for the same again, unbidden
        self.user.db.commit()
        await self.moorage.refresh()
        if live := self._live():
            self.notebook = live.id
        elif options.get("project"):
            project, profile = str(options["project"]), str(options.get("profile", ""))
            self.notebook = await self.moorage.start(login, project, profile)
            await self.moorage.refresh()
        else:
            raise Refusal(400, "Choose a project and a profile.")
        self.in_charge = True
        while (place := self._live()) and place.id == self.notebook and not place.ready:
            await asyncio.sleep(PAUSE_SECONDS)
        self.in_charge = False
        if place is None or place.id != self.notebook:
            last = self.moorage.places.get(self.user.name)
            raise Refusal(409, last.reason if last and last.id == self.notebook else "It was stopped.")
        return self.moorage.options.local_url

    async def get_url(self) -> str:
        """The proxy's own address: a notebook answers only to whoever proves that they hold its secret."""
        return self.moorage.options.local_url + self.server.base_url

    async def progress(self) -> AsyncIterator[dict[str, object]]:
        said = ""
        while not ((place := self._live()) and place.ready):
            if place and (message := _outlook(place)) != said:
                said = message
                yield {"progress": 70 if place.stops_at else 20, "message": message}
            await asyncio.sleep(PAUSE_SECONDS)

    async def poll(self) -> int | None:
        if self.notebook and not self.moorage.heard:
            return None  # silence says nothing about a notebook
        place = self._live()
        return None if place and place.id == self.notebook else 0

    async def stop(self, now: bool = False) -> None:
        if self.in_charge:
            await self.moorage.stop(self.notebook)
            await self.moorage.refresh()


def _outlook(place: Place) -> str:
    minutes = round((place.starts_at - time.time()) / 60)
    wait = f"{minutes} min" if minutes < 120 else f"{round(minutes / 60)} hours"
    return f"{place.reason} It should start within about {wait}." if minutes > 0 else place.reason
