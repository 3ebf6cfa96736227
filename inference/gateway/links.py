"""A gateway's connections to one replica, and what it knows of the replica's condition."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from inference.gateway.connections import Broken, Connection
from inference.gateway.directory import Target
from inference.runner import proof

CONNECT_SECONDS = 5
SILENT_SECONDS = 5 * proof.WATCH_SECONDS
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2
MOST_IDLE = 256


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class Link:
    def __init__(self, target: Target, on_change: Callable[[], None]) -> None:
        self.target, self._on_change = target, on_change
        self.ready = not target.secret  # an engine at a URL is always tried
        self.down = False  # of such an engine: the last connection could not be made
        self._idle: dict[Connection, None] = {}
        self._open: set[Connection] = set()
        self._watching: Connection | None = None
        self._watcher = asyncio.create_task(self._watch()) if target.secret else None
        host = f"[{target.host}]" if ":" in target.host else target.host
        if target.port != (443 if target.tls else 80):
            host += f":{target.port}"
        bearer = f"authorization: Bearer {target.bearer}\r\n" if target.bearer else ""
        self.headers = f"host: {'localhost' if target.secret else host}\r\n{bearer}".encode()
        self.path = target.path.encode()

    def _keep(self, connection: Connection) -> None:
        if self.ready and len(self._idle) < MOST_IDLE:
            self._idle[connection] = None
        else:
            connection.close()

    def _forget(self, connection: Connection) -> None:
        self._idle.pop(connection, None)
        self._open.discard(connection)

    def idle(self) -> Connection | None:
        """The one that was used last, which is the least likely to have timed out."""
        while self._idle:
            connection, _ = self._idle.popitem()
            if not connection.closed:
                return connection
        return None

    async def connect(self, purpose: str = proof.TALK) -> Connection:
        """Raises Broken, also when what answers can't prove that it is the replica."""
        target, connection = self.target, Connection(self._keep, self._forget)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await asyncio.get_running_loop().create_connection(
                    lambda: connection, target.host, target.port, ssl=_tls() if target.tls else None
                )
                self._open.add(connection)
                if target.secret:
                    await self._prove(connection, purpose)
        except (OSError, UnicodeError) as error:  # the latter for a name that is no host name
            if not (target.secret or self.down):
                self.down, self._watcher = True, asyncio.create_task(self._await_return())
            raise Broken from error
        self.down = False
        return connection

    async def _await_return(self) -> None:
        while self.down and self.ready:
            await asyncio.sleep(LONGEST_PAUSE)
            with suppress(Broken):
                (await self.connect()).close()

    async def _prove(self, connection: Connection, purpose: str) -> None:
        try:
            greeting, nonce = proof.greeting(purpose)
            connection.write(greeting)
            if (line := proof.countersign(self.target.secret, nonce, await connection.line())) is None:
                raise Broken
            connection.write(line)
        except BaseException:
            connection.close()
            raise

    def _become(self, *, ready: bool) -> None:
        if ready != self.ready:
            self.ready = ready
            self._on_change()
        # A replica that is draining exits once these are closed.
        while not ready and (connection := self.idle()):
            connection.close()

    async def _watch(self) -> None:
        pause = FIRST_PAUSE
        while True:
            try:
                self._watching = await self.connect(proof.WATCH)
                while True:
                    async with asyncio.timeout(SILENT_SECONDS):
                        word = await self._watching.line()
                    pause = FIRST_PAUSE
                    self._become(ready=word == proof.READY.encode())
            except TimeoutError:
                # Its node or its tunnel has gone without a word, and no answer will end by itself.
                for connection in list(self._open):
                    connection.close()
            except Broken:
                pass
            finally:
                self.doubt()
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def doubt(self) -> None:
        """A replica gets no new request until it has said again that it is ready."""
        if self._watching is not None:
            self._watching.close()
            self._watching = None
        if self.target.secret:
            self._become(ready=False)

    def retire(self) -> None:
        """Answers that are under way finish."""
        if self._watcher is not None:
            self._watcher.cancel()
        self._become(ready=False)
