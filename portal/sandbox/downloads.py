"""llama.cpp and the demonstration model, fetched once into a cache that all of a user's sandboxes share."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from inference import engines
from inference.runner.cache import Entry
from inference.runner.plan import Failure, Weights
from inference.runner.status import amount
from inference.runner.weights import CONVERTED, Supply
from portal.sandbox.errors import SandboxError

CHANNEL, PACKAGE = "conda-forge", "llama.cpp * cpu*"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENTRY = engines.weights_name(engine=engines.LLAMA_CPP, source=MODEL, revision="", file="")
CONVERTER = (sys.executable, "-P", "-m", "portal.sandbox.convert")

Say = Callable[[str], None]


@dataclass(frozen=True)
class Downloads:
    server: Path  # llama-server
    model: Path  # a GGUF file


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "moorage"


def server_path() -> Path:
    """A link that is made last, so that it stands for a whole installation."""
    return cache_folder() / "llama-server"


def fetch(say: Say = lambda progress: None) -> Downloads:
    """Returns at once, and without the network, when the cache has both."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        _install_engine(say)
        weights = Weights(MODEL, gguf=True, name=ENTRY)
        supply = Supply(weights, lambda _, detail: say(f"SmolLM2: {detail}"), str(cache_folder()), CONVERTER)
        return Downloads(server_path(), Path(supply.get()))
    except Failure as failure:
        raise SandboxError(str(failure)) from None
    except OSError as error:
        raise SandboxError(f"{error}. Set XDG_CACHE_HOME to a folder with 2 GB free.") from None


def link_model(model: Path, entry: Entry) -> None:
    """Fill a cluster's cache entry, as if a replica had fetched the model. The caller holds `filling`."""
    if not entry.path():
        entry.begin(model.stat().st_size)
        Path(entry.folder, CONVERTED).symlink_to(model)
        entry.finish(CONVERTED)


def _install_engine(say: Say) -> None:
    if server_path().exists():
        return
    say("llama.cpp: Asking conda-forge for it")
    with (cache_folder() / "llama.cpp.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if server_path().exists():
            return
        prefix, packages = cache_folder() / "llama.cpp", cache_folder() / "packages"
        server_path().unlink(missing_ok=True)
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            asyncio.run(_install(prefix, packages, say))
        except Exception as error:  # rattler's errors have no base of their own
            problem = " ".join(str(error).split())[:300].rstrip(".")
            raise SandboxError(f"llama.cpp can't be installed from {CHANNEL}: {problem}.") from None
        server_path().symlink_to(prefix / "bin/llama-server")
        shutil.rmtree(packages, ignore_errors=True)


async def _install(prefix: Path, packages: Path, say: Say) -> None:
    import rattler  # slow to load, and seldom needed

    records = await rattler.solve(
        [CHANNEL],
        [PACKAGE],
        gateway=rattler.Gateway(cache_dir=packages / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    say(f"llama.cpp: Fetching {len(records)} packages of {amount(sum(r.size or 0 for r in records))}")
    await rattler.install(records, prefix, cache_dir=packages, show_progress=False)
