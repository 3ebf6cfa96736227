"""One Unix account's weights on a cluster, kept within a size by the jobs that use them.

An entry is a folder, complete once it has a manifest. Locks end with their process, so a killed job
leaves nothing to repair: whoever uses an entry shares its `use` lock, and whoever fills it has `fill`.
"""

import contextlib
import fcntl
import json
import os
import pwd
import shutil
import stat
import time
from typing import IO, Any, Callable, Dict, Iterator, Optional, Tuple

from inference.runner import eviction
from inference.runner.eviction import Record
from inference.runner.plan import Failure
from inference.runner.status import ENTRY_NAME, amount

DEFAULT_GB = 500
MANIFEST = ".manifest.json"


class Ledger:
    """Sizes and credits. An entry that is being filled counts with all that it has reserved."""

    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, ".ledger.json")
        try:
            values = _load(self.path)
            self.clock, known = float(values["clock"]), {row[0]: Record(*row) for row in values["records"]}
        except (OSError, ValueError, TypeError, KeyError):
            self.clock, known = 0.0, {}
        self.records = {
            name: known.get(name) or Record(name, sum(_files(os.path.join(folder, name)).values()))
            for name in os.listdir(folder)
            if ENTRY_NAME.fullmatch(name)
        }

    def save(self) -> None:
        _store(self.path, {"clock": self.clock, "records": list(self.records.values())})


class Cache:
    def __init__(self, root: str, limit: int = DEFAULT_GB * 10**9) -> None:
        self.folder, self.limit = os.path.join(root, f".weights-{_account()}"), limit
        os.makedirs(self.folder, 0o700, exist_ok=True)
        facts = os.lstat(self.folder)
        # Anyone can make a folder of this name in a root that all accounts share.
        if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.geteuid() or facts.st_mode & 0o022:
            raise Failure(f"The weight cache {self.folder} isn't this account's alone. Have staff remove it.")
        os.makedirs(os.path.join(self.folder, ".locks"), exist_ok=True)

    def contents(self) -> Tuple[Tuple[str, int], ...]:
        """The complete entries, the most valued first."""
        records = sorted(Ledger(self.folder).records.values(), key=lambda record: -record.credit)
        return tuple(
            (r.name, r.size) for r in records if os.path.exists(f"{self.folder}/{r.name}/{MANIFEST}")
        )

    @contextlib.contextmanager
    def ledger(self) -> Iterator[Ledger]:
        with self.lock(".ledger", fcntl.LOCK_EX):
            ledger = Ledger(self.folder)
            yield ledger
            ledger.save()

    def lock(self, name: str, how: int) -> IO[bytes]:
        """Held until the file is closed. Open for both reading and writing, as NFS demands."""
        file = open(os.path.join(self.folder, ".locks", name), "a+b")  # noqa: SIM115
        try:
            fcntl.flock(file, how)
        except OSError as error:
            file.close()
            if isinstance(error, BlockingIOError):
                raise
            raise Failure(f"The weight cache needs a file system with flock: {error.strerror}.") from None
        return file

    def reserve(self, name: str, size: int) -> None:
        """Evict until the entry may grow to `size`, within the limit and on the disk."""
        if size > self.limit:
            raise Failure(
                f"The weights need {amount(size)}, but the cluster's cache holds {amount(self.limit)}. "
                "Raise its weights_gb, or serve them from a folder."
            )
        with self.ledger() as ledger, contextlib.ExitStack() as held:
            others = [record for record in ledger.records.values() if record.name != name]
            idle = []
            for record in others:
                with contextlib.suppress(BlockingIOError):
                    held.enter_context(self.lock(f"{record.name}.use", fcntl.LOCK_EX | fcntl.LOCK_NB))
                    idle.append(record)
            to_write = size - sum(_files(os.path.join(self.folder, name)).values())
            over_disk = to_write - shutil.disk_usage(self.folder).free
            over_limit = size + sum(record.size for record in others) - self.limit
            chosen = eviction.choose(idle, max(over_disk, over_limit), ledger.clock)
            if chosen is None:
                short = max(over_disk, over_limit) - sum(record.size for record in idle)
                place = "disk" if over_disk > over_limit else "weights_gb"
                raise Failure(
                    f"The weights need {amount(size)}. Beside the weights in use, the cluster's {place} is "
                    f"{amount(short)} too small. Unload a model, or make room."
                )
            victims, ledger.clock = chosen
            for victim in victims:
                remove(os.path.join(self.folder, victim.name))
                del ledger.records[victim.name]
            ledger.records[name] = ledger.records.get(name, Record(name))._replace(size=size, credit=0)


class Entry:
    """Safe from eviction until `release`."""

    def __init__(self, cache: Cache, name: str) -> None:
        self.cache, self.name = cache, name
        self.folder = os.path.join(cache.folder, name)
        self._use = cache.lock(f"{name}.use", fcntl.LOCK_SH)

    def path(self) -> Optional[str]:
        """What the engine loads, if every file is there. Scratch file systems delete files by their age."""
        try:
            manifest = _load(os.path.join(self.folder, MANIFEST))
            if all(os.path.getsize(f"{self.folder}/{path}") == n for path, n in manifest["files"].items()):
                return os.path.join(self.folder, manifest["main"])
        except (OSError, ValueError, TypeError, KeyError):
            pass
        return None

    @contextlib.contextmanager
    def filling(self, waiting: Callable[[], None]) -> Iterator[None]:
        """One at a time. Whoever had to wait will probably find the entry complete."""
        try:
            lock = self.cache.lock(f"{self.name}.fill", fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            lock = self.cache.lock(f"{self.name}.fill", fcntl.LOCK_EX)
        with lock:
            self._began = time.monotonic()
            yield

    def begin(self, size: int, keep: str = "") -> None:
        """Make room for `size` bytes, and clear the folder of all but `keep`."""
        os.makedirs(self.folder, exist_ok=True)
        for name in os.listdir(self.folder):
            if name != keep:
                remove(os.path.join(self.folder, name))
        self.cache.reserve(self.name, size)

    def finish(self, main: str) -> None:
        files = _files(self.folder)
        with self.cache.ledger() as ledger:
            size, seconds = sum(files.values()), time.monotonic() - self._began
            ledger.records[self.name] = ledger.records[self.name]._replace(size=size, seconds=seconds)
        _store(os.path.join(self.folder, MANIFEST), {"main": main, "files": files})

    def count_use(self) -> None:
        # On a full disk the weights that are there must still load.
        with contextlib.suppress(OSError), self.cache.ledger() as ledger:
            ledger.records[self.name] = eviction.used(ledger.records[self.name], ledger.clock)

    def release(self) -> None:
        self._use.close()


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.remove(path)


def _account() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def _files(folder: str) -> Dict[str, int]:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names if name != MANIFEST):
            with contextlib.suppress(FileNotFoundError):
                sizes[os.path.relpath(path, folder)] = os.path.getsize(path)
    return sizes


def _load(path: str) -> Any:
    with open(path) as file:
        return json.load(file)


def _store(path: str, value: object) -> None:
    with open(path + ".new", "w") as file:
        json.dump(value, file)
    os.replace(path + ".new", path)
