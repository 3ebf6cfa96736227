"""Getting a plan's weights to where its engine can load them."""

import hashlib
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, List, Optional, Sequence

from inference.runner import status
from inference.runner.cache import DEFAULT_GB, Cache, Entry, remove
from inference.runner.children import Child
from inference.runner.hub import File, Hub
from inference.runner.plan import Failure, Weights
from inference.runner.selection import select

CONVERTER = "convert_hf_to_gguf.py"
CONVERTED = "model.gguf"
DOWNLOADS_AT_ONCE = 4

Report = Callable[[str, str], None]  # takes a phase and a detail


class Supply:
    """Keeps the weights from eviction for as long as it lives."""

    def __init__(
        self, weights: Weights, report: Report, root: str = "", converter: Sequence[str] = (CONVERTER,)
    ) -> None:
        self.weights, self.report, self.converter = weights, report, converter
        self.root = root or os.environ.get("MOORAGE_WEIGHTS_DIR") or os.path.expanduser("~")
        self.cache: Optional[Cache] = None

    def get(self) -> str:
        """The file or the folder to load. The hub isn't asked about weights that are cached."""
        source = self.weights.source
        if not self.weights.is_folder:
            return self._cached(self.weights.name, self._download)
        chosen = select(self.weights, _listing(source, self.weights.file))
        if not chosen.convert:
            return os.path.join(source, chosen.gguf) if chosen.gguf else source

        def convert(entry: Entry) -> None:
            self._require_converter()
            entry.begin(self.weights.size or chosen.size)
            self._convert(source, entry)
            entry.finish(CONVERTED)

        # A folder whose files have changed is another entry.
        stamps = [(*file, os.path.getmtime(os.path.join(source, file.path))) for file in sorted(chosen.files)]
        return self._cached(
            f"folder-{hashlib.sha256(ascii([source, stamps]).encode()).hexdigest()[:24]}", convert
        )

    def _cached(self, name: str, fill: Callable[[Entry], None]) -> str:
        self.cache = Cache(self.root, int(float(os.environ.get("MOORAGE_WEIGHTS_GB") or DEFAULT_GB) * 1e9))
        self.entry = entry = Entry(self.cache, name)
        if not entry.path():
            with entry.filling(
                lambda: self.report(status.FETCHING, "Waiting for another download of the weights")
            ):
                if not entry.path():
                    fill(entry)
        entry.count_use()
        path = entry.path()
        if not path:
            raise Failure("The weights went missing from the cache as soon as they had been fetched.")
        return path

    def _download(self, entry: Entry) -> None:
        self.report(status.FETCHING, f"Asking the hub for {self.weights.source}")
        hub = Hub(self.weights.source, self.weights.revision)
        commit, files = hub.listing()
        chosen = select(self.weights, files)
        if chosen.convert:
            self._require_converter()
        entry.begin(chosen.size + (self.weights.size or chosen.size if chosen.convert else 0), keep=commit)
        folder = os.path.join(entry.folder, commit)
        received = dict.fromkeys(chosen.files, 0)
        abandoned = threading.Event()

        def fetch(file: File) -> None:
            def progress(size: int) -> None:
                if abandoned.is_set():
                    raise _Abandoned
                received[file] = size
                share = 100 * sum(received.values()) // max(chosen.size, 1)
                self.report(status.FETCHING, f"Fetching weights: {share}% of {status.amount(chosen.size)}")

            try:
                progress(0)
                hub.download(commit, file, folder, progress)
            except _Abandoned:
                pass
            except Exception:
                abandoned.set()
                raise

        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
            list(pool.map(fetch, chosen.files))
        if chosen.convert:
            self._convert(folder, entry)
            remove(folder)
        entry.finish(CONVERTED if chosen.convert else os.path.normpath(os.path.join(commit, chosen.gguf)))

    def _require_converter(self) -> None:
        if not shutil.which(self.converter[0]):
            raise Failure(
                f"{self.weights.source} must be converted for llama.cpp, but there is no {CONVERTER} on the "
                "job's PATH. Install it on the cluster, or choose a source that has a GGUF file."
            )

    def _convert(self, folder: str, entry: Entry) -> None:
        self.report(status.CONVERTING, "Converting the weights to GGUF")
        target = os.path.join(entry.folder, CONVERTED)
        child = Child([*self.converter, folder, "--outfile", target], os.environ)
        if child.process.wait() or not os.path.exists(target):
            raise Failure(f"{CONVERTER} {child.ending()}: {child.last_words()}")


class _Abandoned(Exception):
    """Another file's download has failed."""


def _listing(folder: str, named: str) -> List[File]:
    try:
        names = {*os.listdir(folder)}
    except OSError as error:
        raise Failure(f"The folder {folder} can't be read on the cluster: {error.strerror}.") from None
    for inner in [name for name in names if name[0].isdigit()] + [os.path.dirname(named)]:
        if os.path.isdir(os.path.join(folder, inner)):
            names.update(os.path.join(inner, name) for name in os.listdir(os.path.join(folder, inner)))
    paths = {name: os.path.join(folder, name) for name in names}
    return [File(name, os.path.getsize(path)) for name, path in paths.items() if os.path.isfile(path)]
