"""Work on the database, kept off the event loop."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
PAUSE_SECONDS = 1


class DatabaseAway(Exception):
    pass


class Errands:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(4, "errand")
        self._running: dict[str, asyncio.Task[None]] = {}

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
        except Exception as error:
            raise DatabaseAway(f"{type(error).__name__}: {error}") from error

    def start(self, name: str, errand: Callable[[], Coroutine[Any, Any, None]]) -> asyncio.Task[None]:
        """Unless one of that name is under way, or has only just failed."""
        if name not in self._running:
            self._running[name] = asyncio.create_task(self._attempt(name, errand))
        return self._running[name]

    async def _attempt(self, name: str, errand: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            await errand()
        except DatabaseAway as error:
            log.warning("Could not %s: %s", name, error)
            await asyncio.sleep(PAUSE_SECONDS)
        finally:
            del self._running[name]

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
