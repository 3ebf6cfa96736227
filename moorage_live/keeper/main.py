"""moorage-live probe prints what root finds on this node. moorage-live run becomes a keeper."""

from __future__ import annotations

import json
import os
import re
import resource
import shutil
import signal
import socket
import stat
import sys
from typing import Any

from moorage_live.keeper import criu, seal
from moorage_live.keeper.caller import Caller, libc
from moorage_live.keeper.guards import HOME
from moorage_live.keeper.serving import Keeper
from moorage_live.keeper.wire import PASSED_ON, VERSION, Refused, hear, tell


def probe() -> dict[str, Any]:
    parts = [plugin.name for plugin in criu.find_plugins()]
    parts += ["cuda-checkpoint"] * bool(shutil.which("cuda-checkpoint", path=criu.PATH))
    found = {"why_not": "", "criu": "", "key": "", "gpu_parts": parts}
    try:
        found["key"] = seal.signer("fingerprint").hexdigest()[:16]
        version = re.search(r"Version: ((\d+)\.(\d+)\S*)", criu.output("criu", "--version") or "")
        found["criu"] = version[1] if version else ""
        if not version or (int(version[2]), int(version[3])) < (3, 17):
            raise Refused("The node needs CRIU 3.17 or later.")
        if criu.output("criu", "--no-default-config", "check", "--feature", "mem_dirty_track") is None:
            raise Refused("The node's kernel can't track changed pages for CRIU. Run `criu check` there.")
    except Refused as error:
        found["why_not"] = str(error)
    return found


def enter_namespaces() -> None:
    """Returns in process 1, which has a /proc and a tmpfs of its own, and sees the node's later mounts."""
    os.makedirs(HOME, exist_ok=True)
    libc("unshare", 0x20000000 | 0x20000)  # CLONE_NEWPID | CLONE_NEWNS
    if keeper := os.fork():
        os.waitpid(keeper, 0)
        os._exit(0)
    libc("prctl", 1, signal.SIGKILL, 0, 0, 0)  # when its parent dies
    libc("prctl", 38, 1, 0, 0, 0)  # no new privileges: nothing in the tree can become anyone else
    os.setsid()
    libc("mount", None, b"/", None, 0x84000, None)  # MS_REC | MS_SLAVE
    libc("mount", b"proc", b"/proc", b"proc", 14, None)
    libc("mount", b"moorage-live", HOME.encode(), b"tmpfs", 6, b"mode=700,size=100%")
    os.chdir(HOME)


def run() -> None:
    control = socket.socket(fileno=0)
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)  # CRIU inherits this, and so outlasts a SIGTERM
    os.umask(0o077)
    # The caller chose the limits that it came with, and mustn't be able to cut root's work short by them.
    for name, most in {"CPU": -1, "FSIZE": -1, "DATA": -1, "AS": -1, "NOFILE": 2**16, "CORE": 0}.items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))
    hello, found = hear(control)[0], probe()
    try:
        caller = Caller(control)
        if hello.get("version") != VERSION:
            raise Refused("The node's moorage-live is of another release. Deploy the cluster again.")
        if found["why_not"]:
            raise Refused(found["why_not"])
        enter_namespaces()
    except (Refused, OSError) as error:
        why = str(error) if isinstance(error, Refused) else f"moorage-live can't start: {error}."
        tell(control, {**found, "why_not": why})
    else:
        tell(control, found, [os.open("/", os.O_PATH)])  # the view that the program has
        Keeper(control, caller).serve()


def main() -> None:
    if sys.argv[1:] == ["probe"]:
        print(json.dumps(probe()))
    elif sys.argv[1:] == ["run"] and stat.S_ISSOCK(os.fstat(0).st_mode):
        run()
    else:
        print("Usage: moorage-live probe. Only a job's supervisor uses moorage-live run.", file=sys.stderr)
        sys.exit(2)
