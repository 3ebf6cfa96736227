"""The hub's line to Moorage, and its copy of who has which notebook."""

import asyncio
import time
from contextlib import suppress
from functools import cached_property
from typing import Any

import aiohttp
from tornado import web

from portal.notebooks import names
from portal.notebooks.hub.options import Options
from portal.notebooks.hub.records import Choices, Dress, Login, Place

PATIENCE_SECONDS = 30
DRESS_SECONDS = 60


class Refusal(web.HTTPError):
    """Moorage's own words, which JupyterHub shows as they are."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, "%s", message)
        self.jupyterhub_message = message


class Silence(Refusal):
    def __init__(self, why: str) -> None:
        super().__init__(503, "The portal is not answering. Try again in a moment.")
        self.why = why


class Moorage:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.places: dict[str, Place] = {}  # by user
        self.heard = False  # until then, an empty roster says nothing
        self._dresses: dict[str, tuple[float, Dress]] = {}
        self._refreshing = asyncio.Lock()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True),  # a kept one may close under a POST
            headers={"Authorization": f"Bearer {self.options.secret}"},
            timeout=aiohttp.ClientTimeout(PATIENCE_SECONDS),
        )

    async def close(self) -> None:
        await self._session.close()

    async def _ask(self, what: str, **given: str) -> Any:
        url = f"{self.options.moorage_url}/{names.BACKCHANNEL}/{what}"
        try:
            async with self._session.post(url, data=given, allow_redirects=False) as response:
                if response.content_type != "application/json":
                    raise Silence(
                        f"{url} answers {response.status}. Check MOORAGE_URL and MOORAGE_HUB_SECRET."
                    )
                answer = await response.json()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Silence(f"{url} can't be reached: {error!r}") from None
        if "result" not in answer:
            raise Refusal(response.status, answer.get("refusal", "Moorage refused."))
        return answer["result"]

    async def refresh(self) -> None:
        """One at a time, so that an older answer never replaces a newer."""
        async with self._refreshing:
            self.places = {row["user"]: Place(**row) for row in await self._ask("roster")}
            self.heard = True

    def known_dress(self, tenant: str) -> Dress | None:
        return self._dresses[tenant][1] if tenant in self._dresses else None

    async def dress(self, tenant: str) -> Dress:
        if tenant not in self._dresses:
            await self._fetch_dress(tenant)
        elif time.monotonic() > self._dresses[tenant][0] + DRESS_SECONDS:
            with suppress(Silence):
                await self._fetch_dress(tenant)
        return self._dresses[tenant][1]

    async def _fetch_dress(self, tenant: str) -> None:
        dress = Dress(**await self._ask("dress", tenant=tenant))
        self._dresses[tenant] = time.monotonic(), dress

    async def redeem(self, code: str, state: str) -> Login:
        return Login(**await self._ask("redeem", code=code, state=state))

    async def whoami(self, login: str) -> Login:
        return Login(**await self._ask("whoami", login=login))

    async def choices(self, login: str) -> Choices:
        return Choices(**await self._ask("choices", login=login))

    async def start(self, login: str, project: str, profile: str) -> str:
        """Returns the notebook's id."""
        return await self._ask("start", login=login, project=project, profile=profile)

    async def stop(self, notebook: str) -> None:
        await self._ask("stop", notebook=notebook)
