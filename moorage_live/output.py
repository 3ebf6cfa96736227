"""The program writes to pipes, and not to the job's logs, because the next job's logs are other files."""

from __future__ import annotations

import os
import select
import threading
from contextlib import suppress


class Output:
    def __init__(self) -> None:
        # One pipe for one log, so that the two streams keep their order.
        targets = (1,) if os.path.sameopenfile(1, 2) else (1, 2)
        pipes = [os.pipe() for _ in targets]
        self._targets = {pipe[0]: target for pipe, target in zip(pipes, targets)}
        self.ends = [pipes[0][1], pipes[-1][1]]
        self._lock = threading.Lock()
        threading.Thread(target=self._run, daemon=True).start()

    def drain(self) -> None:
        """Returns when all that was written before the call is in the logs."""
        with self._lock:
            for fd in select.select(list(self._targets), [], [], 0)[0]:
                data = os.read(fd, 2**20)  # as much as a pipe can be made to hold
                with suppress(OSError):  # a full disk loses output, and mustn't block the program
                    while data:
                        data = data[os.write(self._targets[fd], data) :]

    def _run(self) -> None:
        while True:
            select.select(list(self._targets), [], [])
            self.drain()
