"""One machine's Redfish service, and what is remembered of it between polls."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from federation.hardware.access import Access
from federation.hardware.bmc import BmcError, LogEntry, Reading, Switch
from federation.hardware.records import Power
from federation.hardware.redfish import commands, reading
from federation.hardware.redfish.documents import power_of
from federation.hardware.redfish.logs import read_log
from federation.hardware.redfish.survey import Layout, find_systems, survey
from federation.hardware.redfish.visit import Session, Visit
from federation.hardware.redfish.wire import Unusable

# In time-outs of one request.
POLL_LIMIT = 12
COMMAND_LIMIT = 6

SURVEY_SECONDS = 3600
SOONER_SECONDS = 300
STREAM_SECONDS = 900  # a stream that died unnoticed is replaced after this
_streams = threading.BoundedSemaphore(512)


class Redfish:
    def __init__(self, access: Access) -> None:
        self._access, self._session = access, Session()
        self._layout: Layout | None = None
        self._survey_at, self._was_busy = 0.0, False
        self._power = Power.UNKNOWN
        self._logged: dict[str, tuple[datetime, set[str]]] = {}
        self._stream: Visit | None = None
        self._listen_at = 0.0

    def _visit(self, limit: int = COMMAND_LIMIT) -> Visit:
        return Visit(self._access, self._session, limit * self._access.timeout)

    def _survey_within(self, seconds: float) -> None:
        self._survey_at = min(self._survey_at, time.monotonic() + seconds)

    def _survey(self, visit: Visit) -> Layout:
        self._survey_at = time.monotonic() + SURVEY_SECONDS * random.uniform(0.8, 1.2)
        try:
            found = survey(visit)
        except BmcError:
            self._survey_within(SOONER_SECONDS)
            raise
        if visit.busy:
            self._survey_within(SOONER_SECONDS)
        # One bad moment mustn't make a faulty part vanish.
        if not self._layout or not visit.busy or self._was_busy:
            self._layout = found
        self._was_busy = bool(visit.busy)
        return self._layout

    def _log(self, visit: Visit, path: str) -> list[LogEntry]:
        began = datetime.now(UTC)
        entries = read_log(visit, path)
        before, known = self._logged.get(path, (None, set()))
        self._logged[path] = began, known if not entries else {entry.key for entry in entries}
        return [entry if entry.key in known else replace(entry, after=before) for entry in entries]

    def read(self) -> Reading:
        with self._visit(POLL_LIMIT) as visit:
            known = self._layout
            layout = known or self._survey(visit)
            try:
                found, complete = reading.read(visit, layout)
            except Unusable:
                self._layout = None
                raise
            log: list[LogEntry] = []
            for path in layout.logs:
                with suppress(BmcError):  # a slow log mustn't cost the health that has been read
                    log += self._log(visit, path)
            switched_on = known and found.power == Power.ON and self._power != Power.ON
            if switched_on or not complete:  # GPUs come and go with the power
                self._survey_within(SOONER_SECONDS)
            self._power = found.power
            if time.monotonic() >= self._survey_at:
                with suppress(BmcError):
                    self._survey(visit)
            return replace(found, log=tuple(log))

    def power(self) -> Power:
        with self._visit() as visit:
            return power_of(visit.get(find_systems(visit)[0]))

    def switch(self, how: Switch) -> None:
        with self._visit() as visit:
            commands.switch(visit, how)

    def cap(self, watts: int | None) -> None:
        with self._visit() as visit:
            commands.cap(visit, watts)

    def boot_from(self, device: str) -> None:
        with self._visit() as visit:
            commands.boot_from(visit, device)

    def insert(self, image: str) -> None:
        with self._visit() as visit:
            commands.load(visit, image)

    def eject(self) -> None:
        with self._visit() as visit:
            commands.load(visit, None)

    def _hear(self, visit: Visit, path: str, stir: Callable[[], None]) -> None:
        """What an event says isn't trusted or kept: the poll that it causes reads the facts."""
        try:
            with visit:
                for count, line in enumerate(visit.wire.lines(path, visit.credentials())):
                    if line.startswith(b"data:") and (b'"Events"' in line or b'"MessageId"' in line):
                        stir()
                    if count % 100 == 99:
                        time.sleep(0.1)  # so that a flood takes little of the processor
        except Unusable:
            self._listen_at = time.monotonic() + SOONER_SECONDS
        except BmcError:
            pass  # the next poll opens another
        finally:
            self._stream = None
            _streams.release()

    def listen(self, stir: Callable[[], None]) -> None:
        path = self._layout.events if self._layout else ""
        if path and not self._stream and time.monotonic() >= self._listen_at and _streams.acquire(False):
            self._stream = visit = Visit(self._access, self._session, STREAM_SECONDS)
            threading.Thread(target=self._hear, args=(visit, path, stir), daemon=True).start()

    def close(self) -> None:
        if stream := self._stream:
            stream.wire.interrupt()
        with self._visit(1) as visit:
            visit.log_out()
