"""A handoff's pause, beside a raw socket copy and the floor of a checkpoint: python -m benchmarks.handoff"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.handoff_rig import CHECKOUT, Job, terms

JOB = CHECKOUT / "benchmarks" / "handoff_job.py"
ENV = {**os.environ, "PYTHONPATH": str(CHECKOUT)}


def _first_number(home: Path, *arguments: object) -> float:
    command = [sys.executable, str(JOB), *map(str, arguments)]
    return float(subprocess.check_output(command, cwd=home, env=ENV).split()[0])


def raw_copy(home: Path, megabytes: int) -> tuple[float, ...]:
    command = [sys.executable, str(JOB), "raw_receive", str(megabytes)]
    with subprocess.Popen(command, env=ENV, stdout=subprocess.PIPE) as receiver:
        assert receiver.stdout
        return (_first_number(home, "raw_send", megabytes, int(receiver.stdout.readline())),)


def checkpoint(home: Path, megabytes: int) -> tuple[float, ...]:
    stopped = _first_number(home, "save", megabytes)
    return (_first_number(home, "load") - stopped,)


def handoff(home: Path, megabytes: int, *, share: float, tls: bool, job: str = "job") -> tuple[float, ...]:
    """The pause, the megabytes in it, the rounds, and the time from the order to the confirmation."""
    agreed, arguments = terms(1, tls=tls), [JOB, job, megabytes, share]
    source, destination = Job(home, "source", arguments), Job(home, "destination", arguments, receive=agreed)
    try:
        source.says("working")
        peers = destination.says("ready")["peers"]
        started = time.monotonic()
        source.order("send", **agreed, peers=peers)
        destination.says("confirmed")
        whole = time.monotonic() - started
        status = source.says("handed_over", having="pause_seconds")
    finally:
        source.kill()
        destination.kill()
    return status["pause_seconds"], status["pause_bytes"] / 2**20, status["rounds"], whole


Way = Callable[[Path, int], tuple[float, ...]]
WAYS: dict[str, Way] = {
    "raw socket copy": raw_copy,
    "all changing, trusted": partial(handoff, share=1, tls=False),
    "all changing, encrypted": partial(handoff, share=1, tls=True),
    "1% changing, trusted": partial(handoff, share=0.01, tls=False),
    "1% changing, encrypted": partial(handoff, share=0.01, tls=True),
    "checkpoint's floor": checkpoint,
}
CUDA_WAYS: dict[str, Way] = {
    f"GPU, {name}": partial(way, job="cuda_job") for name, way in WAYS.items() if isinstance(way, partial)
}


def main() -> None:
    # Not click, so that it runs on a node without Moorage.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[64, 256, 1024])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="the raw copy, and the ways that have this in their name")
    parser.add_argument("--folder", help="where checkpoints are written; by default, the temporary folder")
    parser.add_argument("--cuda", action="store_true", help="also with the state on a GPU; needs PyTorch")
    options = parser.parse_args()
    offered = {**WAYS, **CUDA_WAYS} if options.cuda else WAYS
    ways = {name: way for name, way in offered.items() if way is raw_copy or options.only in name}
    print(f"{'MB':>5}  {'':29} pause, ms (least-most)  of raw  MB in it  rounds  whole move, s")
    for megabytes in options.megabytes:
        runs: dict[str, list[tuple[float, ...]]] = {name: [] for name in ways}
        for _ in range(options.rounds):
            for name, way in ways.items():
                with tempfile.TemporaryDirectory(dir=options.folder) as home:
                    runs[name].append(way(Path(home).absolute(), megabytes))
        raw = statistics.median(run[0] for run in runs["raw socket copy"])
        for name, results in runs.items():
            pause, *others = map(statistics.median, zip(*results, strict=True))
            spread = f"({min(results)[0] * 1000:.0f}-{max(results)[0] * 1000:.0f})"
            rest = "{:10.0f}{:8.0f}{:15.2f}".format(*others) if others else ""
            print(
                f"{megabytes:5}  {name:29}{pause * 1000:10.0f} {spread:12}{pause / raw:8.2f}{rest}",
                flush=True,
            )


if __name__ == "__main__":
    main()
