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

from moorage_live.keeper.pagemaps import NOW, PAGE, open_pages
from moorage_live.keeper.wire import Refused, hear, tell
from tests.live.dumping import dump

ADDRESS = 2**24
folder = Path(os.environ["MOORAGE_MOVE_DIR"])
(folder / "proc/301").mkdir(parents=True, exist_ok=True)
(folder / "proc/301/status").write_text(f"Name:\tcounter\nUid:\t{os.getuid()}\t0\nRssAnon:\t4000 kB\n")
control = socket.socket(fileno=0)
hear(control)
found = {"why_not": "", "criu": "4.1.1", "key": os.environ.get("KEY", "ab12"), "gpu_parts": []}
tell(control, found, [os.open(folder, os.O_PATH)])


class Keeper:
    step, log = 0, None

    def __init__(self):
        self.running, self.stepping = threading.Event(), threading.Lock()
        self.rounds = iter([700, 500, 1])
        threading.Thread(target=self.count, daemon=True).start()

    def count(self):
        while self.running.wait():
            with self.stepping:
                if self.running.is_set():
                    os.write(self.log, f"step {self.step}\n".encode())
                    self.step += 1
            time.sleep(0.02)

    def give(self, *fds, **_):
        self.log = os.dup(fds[0])

    def start(self, *logs, **_):
        self.give(*logs)
        self.resume()

    def resume(self):
        self.running.set()

    end = resume

    def copy(self, fd):
        with socket.socket(fileno=os.dup(fd)) as sock:
            dump(sock, {301: [(ADDRESS, bytes(next(self.rounds) * PAGE))]})

    def freeze(self, fd):
        with self.stepping:
            self.running.clear()
        with socket.socket(fileno=os.dup(fd)) as sock:
            dump(sock, {301: [(ADDRESS, (b"%d" % self.step).ljust(PAGE))]})
            sock.sendall(b"images")
        return {"files": []}

    def pages(self, number):
        return {"fds": [open_pages(folder, number)]}

    def take(self, fd):
        if os.read(fd, 99) != b"images":
            raise Refused("Those are no images.")

    def restore(self, layouts, gpus):
        ((name, number, runs),) = layouts
        assert (name, runs[-1], sum(pages for _, pages in runs[:-1])) == (
            "pagemap-301",
            [NOW, 1],
            ADDRESS // PAGE,
        )
        with (folder / f"pages-{number}.img").open("rb") as pages:
            self.step = int(os.pread(pages.fileno(), PAGE, ADDRESS))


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
    except (Refused, OSError) as error:
        answer = {"error": str(error)}
    with (folder / "verbs").open("a") as verbs:
        print(verb, file=verbs)
    while (folder / f"hold-{verb}").exists():
        time.sleep(0.01)
    tell(control, {} if not answer or "fds" in answer else answer, (answer or {}).get("fds", ()))
    for fd in fds:
        os.close(fd)
