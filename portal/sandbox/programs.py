"""Finding the system's programs, many of which lie off an ordinary user's PATH."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from portal.sandbox.errors import SandboxError

NSS_WRAPPER = "libnss_wrapper.so"

PACKAGES = {
    "initdb": "postgresql",
    "postgres": "postgresql",
    "pg_isready": "postgresql",
    "redis-server": "redis-server",
    "mariadb-install-db": "mariadb-server",
    "mariadbd": "mariadb-server",
    "munged": "munge",
    "slurmdbd": "slurmdbd",
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "sbatch": "slurm-client",
    "scancel": "slurm-client",
    "scontrol": "slurm-client",
    "srun": "slurm-client",
}


def postgres_folders() -> list[Path]:
    """Debian's folder for each installed release, newest first."""
    found = [path for path in Path("/usr/lib/postgresql").glob("*/bin") if path.parent.name.isdigit()]
    return sorted(found, key=lambda path: int(path.parent.name), reverse=True)


def search_path() -> str:
    folders = [os.environ.get("PATH") or os.defpath, "/usr/local/sbin", "/usr/sbin", "/sbin"]
    return os.pathsep.join([*folders, *map(str, postgres_folders())])


def find(program: str) -> str:
    path = shutil.which(program, path=search_path())
    if path is None:
        raise _not_installed({program: PACKAGES[program]})
    return os.path.abspath(path)


def require_all() -> None:
    missing = {
        name: package for name, package in PACKAGES.items() if not shutil.which(name, path=search_path())
    }
    if not _has_nss_wrapper():
        missing[NSS_WRAPPER] = "libnss-wrapper"
    if missing:
        raise _not_installed(missing)


def loopback_hostname() -> dict[str, str]:
    """Environment that makes a program take the machine for `localhost`.

    Slurm has no setting for the address to listen on: it's every address, or the host name's.
    """
    if not _has_nss_wrapper():
        raise _not_installed({NSS_WRAPPER: "libnss-wrapper"})
    return {"LD_PRELOAD": NSS_WRAPPER, "NSS_WRAPPER_HOSTNAME": "localhost"}


@functools.cache
def _has_nss_wrapper() -> bool:
    # The loader complains of a library that it can't find, and carries on.
    done = subprocess.run(["/bin/true"], env={"LD_PRELOAD": NSS_WRAPPER}, capture_output=True)
    return not done.stderr


def _not_installed(missing: dict[str, str]) -> SandboxError:
    packages = " ".join(dict.fromkeys(missing.values()))
    return SandboxError(
        f"The sandbox needs {', '.join(missing)}, which this machine lacks. "
        f"Run `sudo apt-get install {packages}`, or `./dev setup` in a checkout."
    )
