"""Plays Moorage's part towards live jobs in emulated guests, for their benchmark and their tests."""

import importlib
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.handoff_rig import CHECKOUT, Job, terms, until
from moorage_live.packing import packed_keeper

Guest = Any  # of tests.support.guests, which has no annotations
SHARED = Path("/shared")
HELPER = "/usr/local/sbin/moorage-live"
RULE = f"Defaults!{HELPER} !pam_session\nada,bob ALL=(root) NOPASSWD: {HELPER} run, {HELPER} probe\n"
# As slurmd does, it gives each job a cgroup, then becomes the user.
START = """
mkdir -p {cgroup} {work}; chown {user} {work}; echo $$ >{cgroup}/cgroup.procs; cd {work}; {before}
exec setpriv --reuid={user} --regid={user} --init-groups --reset-env env {environment} \\
    python3 -m moorage_live bash -c {script} >{folder}/output-0 2>&1 </dev/null
"""


def install(guest: Guest) -> None:
    for package in ("moorage_live", "moorage_handoff"):
        guest.put(CHECKOUT / package, f"/opt/lib/{package}")
    for program in ("program.py", "restless.py"):
        guest.put(CHECKOUT / "tests/live" / program, f"/opt/{program}")
    guest.write("/etc/moorage/live.key", "the key of these guests alone, for tests", mode=0o600)
    guest.write("/etc/sudoers.d/moorage-live", RULE, mode=0o440)
    guest.write(HELPER, packed_keeper(), mode=0o755)
    guest.run("python3 -m compileall -q /opt/lib")


@contextmanager
def live_guests() -> Iterator[tuple[Path, list[Guest]]]:
    """Two nodes, and the folder that they know as /shared."""
    running_guests = importlib.import_module("tests.support.guests").running_guests
    with tempfile.TemporaryDirectory() as home, running_guests(2, shared={SHARED: home}) as guests:
        Path(home).chmod(0o755)
        for guest in guests:
            install(guest)
        yield Path(home), guests


def live_terms(move: int, **others: Any) -> dict[str, Any]:
    return terms(move, **{"fabric": [], "pause_seconds": 120, **others})


def rows(work: Path) -> list[list[str]]:
    path = work / "counts"
    return [line.split() for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class LiveJob(Job):
    """One attempt. Those of a workload share a working directory, which has the workload's name."""

    def __init__(
        self,
        home: Path,
        guest: Guest,
        name: str,
        script: str = "exit 99",
        *,
        receive: Mapping[str, Any] | None = None,
        user: str = "ada",
        before: str = "",
        env: Mapping[str, str] | None = None,
    ) -> None:
        workload = name.partition("-")[0]
        self.name, self.folder, self.work, self.guest = name, home / name, home / workload, guest
        self.cgroup = f"/sys/fs/cgroup/{name}"
        self.folder.mkdir()
        self.folder.chmod(0o777)
        (self.folder / "output-0").touch()
        self.order("receive" if receive else "work", **receive or {})
        environment = {"PYTHONPATH": "/opt/lib", "MOORAGE_MOVE_DIR": SHARED / name, **(env or {})}
        words = shlex.join(f"{variable}={value}" for variable, value in environment.items())
        places = {"cgroup": self.cgroup, "work": SHARED / workload, "folder": SHARED / name}
        text = START.format(user=user, before=before, environment=words, script=shlex.quote(script), **places)
        self.processes: list[subprocess.Popen[Any]] = [guest.start(text)]

    def pids(self, name: str) -> list[int]:
        """Of the job's processes that have an argument like that, oldest first."""
        script = f"for pid in $(sort -n {self.cgroup}/cgroup.procs); do grep -qsz -- {shlex.quote(name)}"
        return [*map(int, self.guest.run(f"{script} /proc/$pid/cmdline && echo $pid; done; :").split())]

    def signal(self, number: int) -> None:
        """To all of the job, as scancel does."""
        self.guest.run(f"kill -{number} $(cat {self.cgroup}/cgroup.procs)", check=False)

    def works(self) -> None:
        seen = self.output().count("step")
        until(lambda: self.output().count("step") > seen + 2, lambda: f"{self.status} {self.output()[-999:]}")

    def kill(self) -> None:
        if self.processes[0].poll() is None:
            self.guest.run(f"echo 1 >{self.cgroup}/cgroup.kill")
        with self.processes[0]:
            self.wait()
