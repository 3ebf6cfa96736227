"""Runs the commands given as JSON, and stays an ancestor of all that they start until the last has ended.

slurmstepd detaches from slurmd, and a job may daemonise. Without cgroups, being their subreaper is the
one way to know that they are ours. Run by path, and imports nothing of Moorage, to stay small.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys

PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
OF_ONE_COMMAND = "node-keeper"


def _adopt_orphans() -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        sys.exit(f"Can't become a subreaper: {os.strerror(ctypes.get_errno())}")


def _outlive_children() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def main() -> None:
    _adopt_orphans()
    for command in json.loads(sys.argv[1]):
        # A fork for each tells one node's processes from another's.
        if not os.fork():
            _adopt_orphans()
            ctypes.CDLL(None).prctl(PR_SET_NAME, OF_ONE_COMMAND.encode(), 0, 0, 0)
            # Python ignores these two signals, and jobs would inherit that.
            os.posix_spawn(command[0], command, os.environ, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ])
            _outlive_children()
            return
    if "--detach" not in sys.argv[2:]:
        _outlive_children()


if __name__ == "__main__":
    main()
