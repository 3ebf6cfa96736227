"""The process that gets a sandbox its downloads in the background, and the programs that jobs call."""

import contextlib
import json
import os
import shlex
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from inference.runner.cache import Cache, Entry
from inference.runner.plan import Failure
from inference.runner.weights import CONVERTER
from portal.sandbox import downloads
from portal.sandbox.application import Process
from portal.sandbox.errors import SandboxError
from portal.sandbox.files import make_folder, write_file
from portal.sandbox.slurm_conf import ClusterConf

FETCHING, READY, FAILED = "fetching", "ready", "failed"
AGAIN = "Run `moorage sandbox up` to try again."
MOST_THREADS = 4

# Whatever Slurm has allotted, replicas share a few real CPUs, where threads that spin hold each other up.
SERVER = """#!/bin/sh
[ -e {server} ] || {wait} || exit
export OMP_WAIT_POLICY=passive KMP_BLOCKTIME=0
exec {server} "$@" --threads {threads}
"""


@dataclass(frozen=True)
class Progress:
    state: str
    detail: str


class Fetcher(Process):
    """It ends when it is done, and the sandbox works without it."""

    def __init__(self, root: Path, clusters: Sequence[ClusterConf] = ()) -> None:
        super().__init__(root, "downloads", ["portal.sandbox.fetcher"], {})
        self.root, self.clusters = root, clusters
        self._progress = root / "run/downloads.json"

    def start(self) -> None:
        """Returns once a replica would wait for it, instead of fetching the model itself."""
        if self.is_running():
            return
        self._progress.unlink(missing_ok=True)
        make_folder(self._progress.parent)
        self.spawn([*self.command, "fetch", self.root, *(conf.work_root for conf in self.clusters)])
        with contextlib.suppress(SandboxError):
            self.wait_for(self._progress.exists)

    def write_programs(self) -> None:
        server = downloads.server_path()
        wait = shlex.join([*self.command, "wait", str(self.root), str(server)])
        threads = max(1, min(len(os.sched_getaffinity(0)) // 2, MOST_THREADS))
        scripts = {
            "llama-server": SERVER.format(server=shlex.quote(str(server)), wait=wait, threads=threads),
            CONVERTER: f'#!/bin/sh\nexec {shlex.join(downloads.CONVERTER)} "$@"\n',
        }
        for conf in self.clusters:
            for name, script in scripts.items():
                write_file(make_folder(conf.bin) / name, script, 0o755)

    def progress(self) -> Progress:
        running = self.is_running()
        try:
            progress = Progress(**json.loads(self._progress.read_text()))
        except FileNotFoundError:
            progress = Progress(FETCHING, "Starting")
        if progress.state == FETCHING and not running:
            return Progress(FAILED, f"The download of llama.cpp and SmolLM2 was cut short. {AGAIN}")
        return progress

    def fetch(self, weights_roots: Sequence[str]) -> None:
        saying, last = threading.Lock(), ""

        def say(detail: str, state: str = FETCHING) -> None:
            nonlocal last
            with saying:
                if detail != last:
                    last = detail
                    write_file(self._progress, json.dumps(asdict(Progress(state, detail))))

        try:
            with contextlib.ExitStack() as held:
                entries = [Entry(Cache(root), downloads.ENTRY) for root in weights_roots]
                for entry in entries:
                    held.enter_context(entry.filling(lambda: say("SmolLM2: A replica is fetching it")))
                model = downloads.fetch(say).model
                for entry in entries:
                    downloads.link_model(model, entry)
            say("llama.cpp and SmolLM2 are ready", READY)
        except (SandboxError, Failure, OSError) as error:
            say(f"{error} {AGAIN}", FAILED)

    def wait_for_server(self, server: Path) -> None:
        while (progress := self.progress()).state == FETCHING and not server.exists():
            time.sleep(0.2)
        if not server.exists():
            why = progress.detail if progress.state == FAILED else AGAIN
            sys.exit(f"error: The sandbox has no llama.cpp. {why}")


def main() -> None:
    action, root, *paths = sys.argv[1:]
    if action == "fetch":
        Fetcher(Path(root)).fetch(paths)
    else:
        Fetcher(Path(root)).wait_for_server(Path(paths[0]))


if __name__ == "__main__":
    main()
