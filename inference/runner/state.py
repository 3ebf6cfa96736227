"""A stateful service's folder, which each of its replicas holds in turn."""

import contextlib
import errno
import fcntl
import os
import stat

from inference.runner.plan import Failure

LOCK = ".moorage-lock"
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class StateFolder:
    def __init__(self, path: str) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
        found = os.lstat(path)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
            raise Failure(f"The state folder {path} is not this Unix account's. Staff can hand it over.")
        self._lock = os.open(os.path.join(path, LOCK), os.O_RDWR | os.O_CREAT, 0o600)

    def lock(self) -> bool:
        """Held until the runner exits, which can be a while after Slurm calls its job cancelled."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
        return True
