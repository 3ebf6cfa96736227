"""Writing a file under MOORAGE_EXPORTS_DIR, whole or not at all."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from django.conf import settings

from tenants.errors import Refused

PARTIAL = ".partial"


def exports_root() -> Path:
    if not settings.EXPORTS_DIR:
        raise Refused("Scheduled exports need a folder. Set MOORAGE_EXPORTS_DIR.")
    return Path(settings.EXPORTS_DIR)


def put_file(folder: str, name: str, pieces: Iterable[bytes]) -> None:
    """One writer at a time. Those who collect the files may write there too, so no link is followed."""
    if any("/" in part or part[:1] in ("", ".") for part in (folder, name)):
        raise Refused(f"{folder}/{name} is not a file in a folder of MOORAGE_EXPORTS_DIR.")
    path = exports_root() / folder
    path.mkdir(0o750, parents=True, exist_ok=True)
    if path.is_symlink():
        raise Refused(f"{path} is a link. Exports are written only inside MOORAGE_EXPORTS_DIR.")
    inside = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)

    def clear() -> None:
        with suppress(FileNotFoundError):
            os.unlink(PARTIAL, dir_fd=inside)

    try:
        clear()  # what a killed worker left
        with open(os.open(PARTIAL, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640, dir_fd=inside), "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(PARTIAL, name, src_dir_fd=inside, dst_dir_fd=inside)
        os.fsync(inside)
    except BaseException:
        with suppress(OSError):
            clear()
        raise
    finally:
        os.close(inside)
