"""Programs from conda-forge that need no libraries of their own. Each set is fetched once."""

import asyncio
import fcntl
import shutil

from portal.sandbox.downloads import CHANNEL, cache_folder


async def _install(packages, work):
    import rattler

    gateway = rattler.Gateway(cache_dir=work / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve([CHANNEL], packages, gateway=gateway, virtual_packages=machine)
    await rattler.install(records, work / "prefix", cache_dir=work / "packages", show_progress=False)


def fetched(name, packages, programs):
    """The folder that holds the programs."""
    folder = cache_folder() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            work = folder.parent / f"{name}-download"
            shutil.rmtree(work, ignore_errors=True)
            asyncio.run(_install(packages, work))
            (work / "bin").mkdir()
            for program in programs:
                (work / "prefix/bin" / program).resolve().rename(work / "bin" / program)
            (work / "bin").rename(folder)
            shutil.rmtree(work)
    return folder
