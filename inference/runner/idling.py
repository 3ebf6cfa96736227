"""Telling whether anybody, or anything, is using a Jupyter server."""

import contextlib
import http.client
import json
import os
import socket
import time
from typing import Any, Dict, List, Set, Tuple

from inference.runner import children

ASK_SECONDS = 5
BUSY_SHARE_OF_A_CORE = 0.2


class Idleness:
    """An open tab polls for ever, so reading isn't use. Computing, printing and saving are."""

    def __init__(self, address: str, base_url: str, key: str, server_pid: int) -> None:
        self.address, self.base_url, self.key, self.server_pid = address, base_url, key, server_pid
        self.used_at = self._looked_at = time.monotonic()
        self._stamps: Set[Tuple[str, str]] = set()
        self._ticks: Dict[int, int] = {}

    def seconds(self, written_at: float) -> float:
        """`written_at` is when a browser last sent a change."""
        if any([self._jupyter_is_used(), self._processes_work()]):  # each keeps its own last look
            self.used_at = time.monotonic()
        return time.monotonic() - max(self.used_at, written_at)

    def _list(self, what: str) -> List[Dict[str, Any]]:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(ASK_SECONDS)
            connection.sock.connect(self.address)
            path = f"{self.base_url}api/{what}?no_track_activity=1"
            connection.request("GET", path, headers={"Authorization": f"token {self.key}"})
            response = connection.getresponse()
            # Terminals may be turned off.
            return [] if response.status == 404 else json.loads(response.read().decode())

    def _jupyter_is_used(self) -> bool:
        try:
            things = [*self._list("kernels"), *self._list("terminals")]
            stamps = {(thing.get("id") or thing["name"], thing["last_activity"]) for thing in things}
        except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError, AttributeError):
            return True  # no answer says nothing, and the time limit still holds
        fresh, self._stamps = stamps - self._stamps, stamps
        return bool(fresh) or any(thing.get("execution_state") == "busy" for thing in things)

    def _processes_work(self) -> bool:
        """Such as a training run that was started from a terminal, and prints nothing."""
        ticks = {}
        for pid in children.descendants():
            fields = children.about(pid, "stat").rpartition(b")")[2].split()
            if fields and pid != self.server_pid:
                ticks[pid] = sum(map(int, fields[11:15]))  # its own time, and that of its ended children
        spent = sum(count - self._ticks.get(pid, 0) for pid, count in ticks.items())
        now, before = time.monotonic(), self._looked_at
        self._ticks, self._looked_at = ticks, now
        return spent / os.sysconf("SC_CLK_TCK") > BUSY_SHARE_OF_A_CORE * (now - before)
