"""JupyterHub's proxy, in the hub's own process. It is also each notebook's doorkeeper.

A compute node may have no way to the hub, so a notebook can't check a browser itself, as
jupyterhub-singleuser does. The proxy checks it, and then speaks to the notebook with the notebook's own key.
"""

import asyncio
import re
from functools import partial
from typing import Any
from urllib.parse import unquote, urlencode

import aiohttp
from aiohttp import web
from jupyterhub.proxy import Proxy
from multidict import CIMultiDict

from inference.runner import proof
from portal.notebooks import names
from portal.notebooks.hub import framing
from portal.notebooks.hub.forwarding import Proving, end_to_end, forward, is_socket, session_on
from portal.notebooks.hub.moorage import Moorage, Refusal, Silence
from portal.notebooks.hub.options import Options
from portal.notebooks.hub.records import Place

ENTRANCE = "/_moorage/enter"
ROSTER_SECONDS = 2
USER = re.compile(r"[a-z0-9-]{1,63}")
PATH = re.compile(r"/[!-~]{0,1000}")
HUBS_COOKIE = re.compile(r"\s*(__Host-)?(moorage|jupyterhub)-")
UNCACHED = {"Cache-Control": "no-store"}


def _is_visit(request: web.BaseRequest) -> bool:
    """Whether the browser is going to a page, rather than fetching something for one."""
    accepts_pages = "document" if "text/html" in request.headers.get("Accept", "") else ""
    is_page = request.headers.get("Sec-Fetch-Dest", accepts_pages) == "document"
    return is_page and request.method == "GET" and not is_socket(request)


def _is_foreign(request: web.BaseRequest, origin: str) -> bool:
    """Notebooks are one site to a browser, so SameSite doesn't keep one's scripts out of another."""
    if is_socket(request) or request.method not in ("GET", "HEAD"):
        return request.headers.get("Origin") != origin
    if _is_visit(request):
        return False
    own_site = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    return not own_site or request.headers.get("Origin", origin) != origin


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"message": message}, status=status, headers=UNCACHED)


def _redirect(url: str) -> web.Response:
    return web.Response(status=302, headers={"Location": url, **UNCACHED})


def _way(place: Place) -> tuple[str, str, int]:
    return place.id, place.host, place.port


class MoorageProxy(Proxy):
    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self._moorage: Moorage = self.app.moorage
        self._options: Options = self.app.options
        self._routes: dict[str, dict[str, Any]] = {}
        self._sessions: dict[tuple[str, str, int], aiohttp.ClientSession] = {}
        self._guests: dict[asyncio.Task[Any], tuple[Place, str]] = {}  # requests under way, with their logins

    async def start(self) -> None:
        self._to_hub = session_on(aiohttp.UnixConnector(unquote(self.hub.connect_addr), limit=0))
        server = web.Server(self._answer, access_log=None, auto_decompress=False, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.5)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._options.host, self._options.port).start()
        self._keeper = asyncio.create_task(self._keep_up())

    async def stop(self) -> None:
        self._keeper.cancel()
        await self._runner.cleanup()
        for session in (self._to_hub, *self._sessions.values()):
            await session.close()
        await self._moorage.close()

    async def add_user(self, user: Any, server_name: str = "") -> None:
        await super().add_user(user, server_name)
        user.spawners[server_name].in_charge = True

    async def add_route(self, routespec: str, target: str, data: dict[str, Any]) -> None:
        routespec = self.validate_routespec(routespec)
        self._routes[routespec] = {"routespec": routespec, "target": target, "data": data}

    async def delete_route(self, routespec: str) -> None:
        self._routes.pop(self.validate_routespec(routespec), None)

    async def get_all_routes(self) -> dict[str, dict[str, Any]]:
        return dict(self._routes)

    async def _keep_up(self) -> None:
        complaint = ""
        while True:
            try:
                await self._moorage.refresh()
                await self._turn_out()
                complaint = ""
            except Silence as silence:
                if silence.why != complaint:
                    self.log.warning("Moorage is not answering: %s", complaint := silence.why)
            except Exception:
                self.log.exception("The roster of notebooks can't be read")
            await asyncio.sleep(ROSTER_SECONDS)

    async def _turn_out(self) -> None:
        """A socket is checked only as it opens, so those of someone who has left are closed here."""
        places = self._moorage.places
        for task, (then, login) in list(self._guests.items()):
            now = places.get(then.user)
            if not (now and now.ready and now.id == then.id and login in now.logins):
                task.cancel()
        for way in self._sessions.keys() - set(map(_way, places.values())):
            await self._sessions.pop(way).close()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        host = request.headers.get("Host", "").lower().partition(":")[0].rstrip(".")
        user = host.removesuffix(f".{self._options.domain}")
        try:
            if user == host:
                return await forward(request, self._to_hub, self._headers(request))
            if not USER.fullmatch(user):
                return _refusal(404, "There is no notebook at this address.")
            return await self._admit(request, user)
        except (aiohttp.ClientError, TimeoutError, OSError, Refusal):
            text = "It can't be reached just now. This page tries again by itself."
            return web.Response(status=503, text=text, headers={"Refresh": "3", **UNCACHED})

    def _headers(self, request: web.BaseRequest) -> CIMultiDict[str]:
        headers = end_to_end(request.headers)
        headers["X-Forwarded-Proto"] = headers["X-Scheme"] = "https" if self._options.secure else "http"
        return headers

    def _enter(self, request: web.BaseRequest, user: str) -> web.Response:
        if not (cookie := self.app.passes.exchange(user, request.query.get("code", ""))):
            return self._to_sign_in(user, names.base_url(user))
        path = request.query.get("next", "")
        own = path.startswith(names.base_url(user)) and PATH.fullmatch(path)
        response = _redirect(path if own else names.base_url(user))
        flags: dict[str, Any] = {"httponly": True, "secure": self._options.secure, "samesite": "Lax"}
        response.set_cookie(self._options.cookie("pass"), cookie, **flags)
        return response

    def _to_sign_in(self, user: str, path: str) -> web.Response:
        query = urlencode({"tenant": names.tenant_of(user), "next": path})
        return _redirect(f"{self._options.url}{names.HUB_ENTER}?{query}")

    async def _admit(self, request: web.BaseRequest, user: str) -> web.StreamResponse:
        if _is_foreign(request, self._options.origin_of(user)):
            return _refusal(403, "Only the notebook's own pages may call it.")
        if request.path == ENTRANCE:
            return self._enter(request, user)
        base_url, place = names.base_url(user), self._moorage.places.get(user)
        login = self.app.passes.login_of(user, request.cookies.get(self._options.cookie("pass"), ""))
        known = place is not None and login in place.logins
        if place and known and request.path == framing.STATE:
            return web.json_response(framing.state_of(place), headers=UNCACHED)
        if not (
            place and known and place.ready and f"{user}.{self._options.domain}{base_url}" in self._routes
        ):
            if _is_visit(request):
                return self._to_sign_in(
                    user, request.raw_path if request.path.startswith(base_url) else base_url
                )
            if known or not self._moorage.heard:
                return _refusal(503, "This notebook is not running.")
            return _refusal(403, "You are not signed in to this notebook.")
        if not request.path.startswith(base_url):
            return _redirect(base_url) if _is_visit(request) else _refusal(404, "There is nothing here.")
        return await self._pass_on(request, place, login)

    async def _pass_on(self, request: web.BaseRequest, place: Place, login: str) -> web.StreamResponse:
        headers = self._headers(request)
        cookies = ";".join(headers.popall("Cookie", ())).split(";")
        if own := ";".join(cookie for cookie in cookies if not HUBS_COOKIE.match(cookie)).strip():
            headers["Cookie"] = own
        headers["Authorization"] = f"token {proof.engine_key(place.secret)}"
        edit_page = None
        if _is_visit(request) and framing.is_lab(request.path, place.user):
            edit_page = partial(framing.framed, await self._moorage.dress(names.tenant_of(place.user)))
        if _way(place) not in self._sessions:
            self._sessions[_way(place)] = session_on(Proving(place))
        task = asyncio.current_task()
        assert task
        self._guests[task] = place, login
        try:
            return await forward(request, self._sessions[_way(place)], headers, edit_page)
        finally:
            del self._guests[task]
