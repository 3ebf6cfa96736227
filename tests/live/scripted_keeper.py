"""Answers as the privileged part does, without root or CRIU. Its program is a counter that sends itself.

It writes each verb to `verbs` in the job's folder. A file there named `fail-VERB` makes that verb fail, and
one named `hold-VERB` holds its answer back until the file is removed.
"""

import os
import socket
import sys
import threading
import time
from pathlib import Path
from queue import SimpleQueue

from moorage_live.privileged import Link, Refused, hardware, hear, tell

folder = Path(os.environ["MOORAGE_MOVE_DIR"])
control = socket.socket(fileno=0)
log = hear(control)[1][0]
flags = os.environ.get("CPU_FLAGS", "sse2").split()
tell(control, {**hardware(gpus=False), "cpu_flags": flags, "criu": "4.1.1"})


class Keeper:
    step, link = 0, None

    def __init__(self):
        self.running, self.started = threading.Event(), False
        self.stepping = threading.Lock()
        self.rounds = iter(map(int, os.environ.get("ROUNDS", "3000000 2000000 1000").split()))
        threading.Thread(target=self.count, daemon=True).start()

    def count(self):
        while self.running.wait():
            with self.stepping:
                if self.running.is_set():
                    os.write(log, f"step {self.step}\n".encode())
                    self.step += 1
            time.sleep(0.02)

    def start(self, **_):
        self.started = True
        self.running.set()

    resume = start

    def measure(self):
        return {"bytes": 4_000_000}

    def meet(self, fd):
        self.link = Link(socket.socket(fileno=fd), b"k" * 32, os.getuid(), sending=self.started)

    def copy(self):
        size = next(self.rounds, 0)
        for at in range(0, size, 2**20):
            self.link.send(bytes(min(2**20, size - at)))
        return {"bytes": size}

    def freeze(self):
        with self.stepping:
            self.running.clear()
        return {"files": []}

    def ship(self):
        self.link.send(b"step %d" % self.step)

    def take(self, **_):
        while not (data := self.link.receive()).startswith(b"step"):
            pass
        self.step = int(data.split()[1])
        return {"files": []}

    def restore(self, **_):
        pass

    def end(self):
        self.running.set()


def listen():
    try:
        while True:
            requests.put(hear(control))
    finally:
        os._exit(0)


keeper, requests = Keeper(), SimpleQueue()
threading.Thread(target=listen, daemon=True).start()
assert sys.argv[1:] == ["run"]
while True:
    request, fds = requests.get()
    verb = request.pop("verb", "signal")
    try:
        if (folder / f"fail-{verb}").exists():
            raise Refused(f"It could not {verb}.")
        answer = {"exit": -request["signal"]} if verb == "signal" else getattr(keeper, verb)(*fds, **request)
    except (EOFError, ConnectionError):
        answer = {"error": "The link was closed.", "link": True}
    except Refused as error:
        answer = {"error": str(error)}
    with (folder / "verbs").open("a") as verbs:
        print(verb, file=verbs)
    while (folder / f"hold-{verb}").exists():
        time.sleep(0.01)
    tell(control, answer or {})
