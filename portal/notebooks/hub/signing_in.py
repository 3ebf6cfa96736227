"""Signing in through the tenant's portal, and going on to one's notebook."""

import asyncio
import json
import re
import secrets
from typing import Any
from urllib.parse import urlencode

from jupyterhub.auth import Authenticator
from jupyterhub.handlers import BaseHandler, LogoutHandler, Template404

from portal.notebooks import names
from portal.notebooks.hub.moorage import Moorage, Refusal
from portal.notebooks.hub.proxy import ENTRANCE, PATH

STATE = re.compile(r"[\w-]{43}", re.ASCII)
STATE_SECONDS = 1800  # enough to sign in to the portal meanwhile
OWNED_PATH = re.compile(r"(?:/hub)?(/user/([a-z0-9-]+)/.*)")
ROUTE_TRIES, ROUTE_PAUSE = 100, 0.2


def login_of(handler: BaseHandler | None) -> str:
    """The id of this browser's sign-in, which is what lets the hub act for its user."""
    if handler is None:
        return ""
    return (handler.get_signed_cookie(handler.app.options.cookie("login")) or b"").decode()


class Door(BaseHandler):
    tenant = ""

    @property
    def moorage(self) -> Moorage:
        return self.app.moorage

    @property
    def template_namespace(self) -> dict[str, Any]:
        namespace = super().template_namespace
        return namespace | {"dress": self.moorage.known_dress(self.tenant) or namespace["dress"]}

    def keep(self, name: str, value: str, **more: Any) -> None:
        options = self.app.options
        flags = {"httponly": True, "secure": options.secure, "samesite": "Lax"}
        self.set_signed_cookie(options.cookie(name), value, expires_days=None, **flags, **more)

    def kept(self, name: str) -> str:
        return (self.get_signed_cookie(self.app.options.cookie(name)) or b"").decode()


class Enter(Door):
    """Always by way of the portal, so that the hub follows whoever is signed in there now."""

    async def get(self) -> None:
        going = self.get_argument("next", "")
        going = going if PATH.fullmatch(going) and going.startswith(("/hub/", "/user/")) else ""
        owned = OWNED_PATH.fullmatch(going)
        asked = self.get_argument("tenant", "").lower()
        self.tenant = asked or (names.tenant_of(owned[2]) if owned else self.kept("tenant"))
        try:
            dress = await self.moorage.dress(self.tenant) if self.tenant else None
        except Refusal as refusal:
            if refusal.status_code != 404:
                raise
            dress = None
            self.set_status(404)
        if dress is None:
            self.finish(await self.render_template("which.html", going=going, asked=asked))
            return
        state = secrets.token_urlsafe(32)
        # Named for the state, since several tabs may be signing in at once.
        self.keep(f"state-{state[:8]}", json.dumps([state, self.tenant, going]), max_age=STATE_SECONDS)
        self.redirect(f"{dress.portal_url}{names.PORTAL_SIGN_IN}?{urlencode({'state': state})}")


class Callback(Door):
    state = ""

    async def get(self) -> None:
        given = self.get_argument("state", "")
        cookie = f"state-{given[:8]}"
        self.state, self.tenant, going = json.loads(
            (STATE.fullmatch(given) and self.kept(cookie)) or '["","",""]'
        )
        if not self.state or not secrets.compare_digest(self.state, given):
            self.tenant = self.kept("tenant")
            raise Refusal(403, "This sign-in was begun in another browser, or too long ago.")
        self.keep(cookie, "", max_age=1)
        user = await self.login_user()
        owned = OWNED_PATH.fullmatch(going)
        if going.startswith("/hub/") and not owned:
            self.redirect(going)
        else:
            await self._open(user, owned[1] if owned and owned[2] == user.name else names.base_url(user.name))

    async def _open(self, user: Any, path: str) -> None:
        await self.moorage.refresh()
        place = self.moorage.places.get(user.name)
        if not (place and place.ready):  # the portal says what it waits for, or why it stopped
            dress = await self.moorage.dress(names.tenant_of(user.name))
            self.redirect(dress.portal_url + names.PORTAL_PAGE)
            return
        for _ in range(ROUTE_TRIES):
            spawner = user.spawner
            if spawner.ready and spawner.notebook == place.id:
                break
            if spawner.ready:
                await spawner.poll_and_notify()  # it still has the one before
            elif not spawner.active:
                await self.spawn_single_user(user, options={})
                continue
            await asyncio.sleep(ROUTE_PAUSE)
        else:
            raise Refusal(503, "The hub could not take up your notebook. Try again in a moment.")
        query = urlencode({"code": self.app.passes.ticket(user.name, self.login.id), "next": path})
        self.redirect(f"{self.app.options.origin_of(user.name)}{ENTRANCE}?{query}")


class Leave(LogoutHandler):
    """Signing out of the portal is what closes one's notebook to this browser."""

    async def get(self) -> None:
        user = self.current_user
        await self.default_handle_logout()
        dress = user and await self.app.moorage.dress(names.tenant_of(user.name))
        self.redirect(f"{dress.portal_url}/accounts/logout/" if dress else "/hub/")


class MoorageAuthenticator(Authenticator):
    login_service = "Moorage"

    def login_url(self, base_url: str) -> str:
        return names.HUB_ENTER

    def get_handlers(self, app: object) -> list[tuple[str, type]]:
        return [
            (names.HUB_ENTER.removeprefix("/hub"), Enter),
            (names.HUB_CALLBACK.removeprefix("/hub"), Callback),
            ("/logout", Leave),
            ("/token", Template404),  # nobody has the scope to make one
        ]

    async def authenticate(self, handler: BaseHandler, data: object) -> str | None:
        if not isinstance(handler, Callback):
            return None  # JupyterHub's own form and its API take no password here
        login = handler.login = await handler.moorage.redeem(handler.get_argument("code", ""), handler.state)
        handler.keep("login", login.id)
        handler.keep("tenant", names.tenant_of(login.user))
        return login.user

    async def refresh_user(self, user: Any, handler: BaseHandler | None = None) -> bool:
        moorage: Moorage = self.parent.moorage
        if handler and not hasattr(handler, "_token_authenticated"):
            handler._token_authenticated = False  # JupyterHub 6.1 reads it after a refusal, even if unset
        try:
            await moorage.dress(names.tenant_of(user.name))
            return (await moorage.whoami(login_of(handler))).user == user.name
        except Refusal:
            return False
