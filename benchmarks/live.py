"""A live move's pause, beside a plain stop-and-copy in the same emulated guests: python -m benchmarks.live"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.handoff_rig import until
from benchmarks.live_rig import SHARED, Guest, LiveJob, live_guests, live_terms, rows

PATIENCE = 1800
SCRIPT = "python3 /opt/program.py . {}; exit $?"
CLOCK = "python3 -uc 'import sys, time; [print(time.time()) for _ in sys.stdin]'"
# CRIU alone, with its page server straight on the link. Nothing is signed or checked.
PLAIN_START = """
mkdir {work} /dev/shm/{name}; cd {work}
unshare --pid --fork setsid bash -c '{script}' >/dev/null 2>&1 </dev/null &
echo $! >/dev/shm/{name}/outer
"""
PLAIN_RECEIVE = """
mkdir /dev/shm/{name}; cd /dev/shm/{name}
criu page-server --port 7001 --daemon >/dev/null 2>&1 </dev/null
python3 -uc '
import os, socket
door = socket.create_server(("", 7002)); print("ready")
os.dup2(door.accept()[0].detach(), 0); os.execlp("tar", "tar", "-x")'
criu restore --restore-detached --manage-cgroups=ignore --pidfile $PWD/pid </dev/null >/dev/null 2>&1
"""
PLAIN_SEND = """
cd /dev/shm/{name}; outer=$(<outer)
criu dump --tree $(</proc/$outer/task/$outer/children) --manage-cgroups=ignore \\
    --page-server --address {address} --port 7001
tar -c *.img >/dev/tcp/{address}/7002
"""
Figures = dict[str, float]


def clock_offset(guest: Guest) -> float:
    """How far the guest's clock is ahead of ours, by the quickest of many round trips."""
    samples = []
    with guest.start(CLOCK) as clock:
        for _ in range(50):
            asked = time.time()
            print(file=clock.stdin, flush=True)
            theirs, answered = float(clock.stdout.readline()), time.time()
            samples.append((answered - asked, theirs - (asked + answered) / 2))
    return min(samples)[1]


def stalls(work: Path, guests: list[Guest]) -> Figures:
    """By the program's own record. One of its threads reads the clock every 10 ms."""
    until(lambda: rows(work)[-1][1] == guests[1].name, seconds=PATIENCE)
    (work / "report").touch()
    report = work / "stalls.json"
    until(lambda: report.exists() and report.read_text().endswith("\n"))
    offsets = {guest.name: clock_offset(guest) for guest in guests}
    gaps = [
        (here != there, (went_on - offsets[there]) - (stopped - offsets[here]))
        for here, stopped, there, went_on in json.loads(report.read_text())
    ]
    (pause,) = (gap for moved, gap in gaps if moved)
    return {"pause": pause, "longest other stall": max((gap for moved, gap in gaps if not moved), default=0)}


def plain(home: Path, guests: list[Guest], name: str, megabytes: int) -> Figures:
    one, two = guests
    words = {"name": name, "work": SHARED / name, "address": two.address}
    one.run(PLAIN_START.format(**words, script=SCRIPT.format(megabytes)))
    until(lambda: len(rows(home / name)) > 10, seconds=PATIENCE)
    with two.start(PLAIN_RECEIVE.format(**words)) as receiver:
        receiver.stdout.readline()
        one.run(PLAIN_SEND.format(**words))
    if receiver.returncode:
        raise RuntimeError(f"The plain restore failed with status {receiver.returncode}.")
    figures = stalls(home / name, guests)
    two.run(f"kill -KILL $(</dev/shm/{name}/pid); rm -r /dev/shm/{name}")
    return figures


def live(home: Path, guests: list[Guest], name: str, megabytes: int, *, lazily: bool) -> Figures:
    agreed, env = live_terms(1), {"MOORAGE_LIVE_LAZY": str(int(lazily))}
    source = LiveJob(home, guests[0], f"{name}-1", SCRIPT.format(megabytes))
    destination = LiveJob(home, guests[1], f"{name}-2", receive=agreed, env=env)
    try:
        until(lambda: len(rows(source.work)) > 10, source.output, PATIENCE)
        source.order("send", **agreed, peers=destination.says("ready")["peers"])
        started = time.monotonic()
        until(lambda: destination.status["word"] != "ready", seconds=PATIENCE)
        whole, there = time.monotonic() - started, destination.says("confirmed", "failed")
        if there["error"]:
            raise RuntimeError(f"The move failed: {there['error']} {source.says('stayed')['error']}")
        status, figures = source.says("handed_over"), stalls(source.work, guests)
        source.kill()
        (source.work / "finish").touch()
        if destination.wait() != [7] or not destination.output().endswith("intact\n"):
            raise RuntimeError(f"The program was damaged: {destination.output()[-500:]}")
    finally:
        source.kill()
        destination.kill()
    more = {"rounds": status["rounds"], "MB in the pause": status["pause_bytes"] / 2**20}
    return figures | {"pages in after": there["loading_seconds"], "order to resume": whole, **more}


WAYS: dict[str, Callable[[Path, list[Guest], str, int], Figures]] = {
    "plain stop-and-copy": plain,
    "live, pages loaded first": partial(live, lazily=False),
    "live": partial(live, lazily=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    results: dict[str, list[Figures]] = {way: [] for way in WAYS}
    with live_guests() as (home, guests):
        for number, way in enumerate([*WAYS] * options.repeats):
            results[way].append(figures := WAYS[way](home, guests, f"run{number}", options.megabytes))
            print(f"{way}:", ", ".join(f"{name} {value:.2f}" for name, value in figures.items()), flush=True)
    pauses = {way: statistics.median(run["pause"] for run in runs) for way, runs in results.items()}
    for way, pause in pauses.items():
        print(f"Median pause, {way}: {pause:.2f} s, {pause / pauses['plain stop-and-copy']:.0%} of plain")


if __name__ == "__main__":
    main()
