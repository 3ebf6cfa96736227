#!/usr/bin/env python3
"""Slurm's ResumeProgram when it is installed as moorage-resume, and otherwise its SuspendProgram.

It runs on the controller as the user slurm, with Python 3.6 or later and nothing of Moorage's. Slurm
discards what it prints, so it reports to syslog, and in a failed node's reason.
"""

import json
import os
import re
import subprocess
import sys
import syslog
from concurrent.futures import ThreadPoolExecutor

AT_ONCE = 32
STOP_TRIES = 3
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def run(command: "list[str]", seconds: float) -> "tuple[bool, str]":
    """Whether it worked, and what it printed."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        with subprocess.Popen(command, start_new_session=True, **pipes) as process:  # type: ignore[call-overload]
            try:
                said = process.communicate(timeout=seconds)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, 9)
                return False, f"no answer in {seconds:.0f} s"
    except OSError as error:
        return False, f"{command[0]}: {error.strerror}"
    return process.returncode == 0, said.strip() or f"exit status {process.returncode}"


def switch(settings: dict, verb: str, name: str) -> bool:
    if name not in settings["ids"]:
        syslog.syslog(syslog.LOG_WARNING, f"{name} is no cloud host, and is left as it is")
        return False
    known = {"{name}": name, "{id}": settings["ids"][name]}
    command = [
        re.sub(r"\{name\}|\{id\}", lambda found: known[found.group()], word) for word in settings[verb]
    ]
    # A second start could make a second machine. A stop that fails leaves one to be paid for.
    tries = 1 if verb == "start" else STOP_TRIES
    for _ in range(tries):
        worked, said = run(command, settings[verb + "_seconds"] / tries)
        if worked:
            syslog.syslog(syslog.LOG_INFO, f"{name}: {verb} done")
            return True
    last = "".join(letter for letter in said.splitlines()[-1] if letter.isprintable())[:200]
    syslog.syslog(syslog.LOG_ERR, f"{name}: {verb} failed: {last}")
    if verb == "start":  # its job then looks for another node now, and not after ResumeTimeout
        run(["scontrol", "update", f"NodeName={name}", "State=DOWN", f"Reason=It didn't start: {last}"], 60)
    return False


def main(program: str, nodes: str) -> int:
    verb = "start" if program.endswith("resume") else "stop"
    syslog.openlog(os.path.basename(program))
    # slurmctld passes no environment, and a provider's command looks for its login in the home folder.
    os.environ.setdefault("PATH", PATH)
    os.environ.setdefault("HOME", os.path.expanduser("~"))
    path = os.path.join(os.path.dirname(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")), "cloud.json")
    try:
        with open(path, encoding="utf-8") as file:
            settings = json.load(file)
    except (OSError, ValueError) as error:
        syslog.syslog(syslog.LOG_ERR, f"{path} can't be read: {error}")
        return 1
    worked, names = run(["scontrol", "show", "hostnames", nodes], 60)
    if not worked:
        syslog.syslog(syslog.LOG_ERR, f"{nodes} can't be expanded: {names}")
        return 1
    listed = [line for line in names.splitlines() if " " not in line]  # without scontrol's warnings
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return 0 if all(list(pool.map(lambda name: switch(settings, verb, name), listed))) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[0], sys.argv[1]))
