"""Whole moves between the sandbox's clusters, by handoff and by checkpoint: python -m benchmarks.moves"""

import statistics
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from benchmarks.rig import Rig, rig, wait_for
from portal.cli.output import print_table

# Each step writes to every page that is to change, and notes when. The gap between attempts is the pause.
PROGRAM = """#!{python}
import os, signal, sys, time

attempt, folder = os.environ["MOORAGE_ATTEMPT"], os.environ["MOORAGE_STATE_DIR"]
state = bytearray(b"x") * ({megabytes} << 20)
pages = int(len(state) * {share}) // 4096


def checkpointing():
    told = []
    signal.signal(signal.SIGUSR1, lambda *_: told.append(True))
    if attempt != "1":
        with open(f"{{folder}}/saved", "rb") as file:
            file.readinto(state)
    while not told:
        yield int(time.time() * 1000)
    with open(f"{{folder}}/saved", "wb") as file:
        file.write(state)
        os.fsync(file.fileno())


if "{method}" == "handoff":
    from moorage_handoff import Handoff

    steps = Handoff(state=state).steps(10**9)
else:
    steps = checkpointing()
with open("{marks}", "a", buffering=1) as marks:
    for step in steps:
        began = time.time()
        state[: pages * 4096 : 4096] = bytes([step % 256]) * pages
        time.sleep(0.05)
        print(attempt, began, time.time(), file=marks)
"""
WAYS = {
    "handoff, 1% changing": ("handoff", 0.01),
    "handoff, all changing": ("handoff", 1),
    "checkpoint": ("checkpoint", 1),
}


def _steps(marks: Path, attempt: int) -> list[tuple[float, float]]:
    lines = (line.split() for line in marks.read_text().splitlines())
    return [(float(line[1]), float(line[2])) for line in lines if line[0] == str(attempt) and len(line) == 3]


def _move(site: Rig, workload: str, to: str) -> Any:
    def ended() -> Any:
        last = site.api.get(f"workloads/{workload}/").json()["moves"][-1]
        return last["ended_at"] and last

    site.api.post(f"workloads/{workload}/move/", json={"to": to}).raise_for_status()
    if (move := wait_for(ended, pause=0.5))["phase"] != "done":
        raise RuntimeError(move["reason"])
    return move


def measure(site: Rig, method: str, share: float, megabytes: int, rounds: int) -> list[float]:
    """Medians: the pause, from a ready destination to a released source, and from the request to that."""
    marks = site.folder / "marks"
    marks.write_text("")
    script = PROGRAM.format(
        python=sys.executable, method=method, share=share, megabytes=megabytes, marks=marks
    )
    needs = {"gpus": 1, "gpu_model": "h100", "cluster": "hq", "tier": "flexible"}
    answer = site.api.post(
        "workloads/", json={"project": "main", "script": script, "movable": method, **needs}
    )
    workload, results = answer.raise_for_status().json()["id"], []

    def works(attempt: int) -> None:
        wait_for(lambda: len(_steps(marks, attempt)) > 60, pause=0.5)

    works(1)
    for attempt in range(1, rounds + 1):
        move = _move(site, workload, "campus" if attempt % 2 else "hq")
        works(attempt + 1)
        began = {each["phase"]: datetime.fromisoformat(each["at"]).timestamp() for each in move["phases"]}
        ready = began["copy" if method == "handoff" else "pause"]
        pause = _steps(marks, attempt + 1)[0][0] - _steps(marks, attempt)[-1][1]
        results.append((pause, began["done"] - ready, began["done"] - began["allocate"]))
    site.api.post(f"workloads/{workload}/cancel/").raise_for_status()
    wait_for(lambda: site.api.get(f"workloads/{workload}/").json()["ended_at"], pause=0.5)
    return [statistics.median(column) for column in zip(*results, strict=True)]


@click.command()
@click.option("--megabytes", "sizes", multiple=True, type=int, default=(64, 256, 1024), show_default=True)
@click.option("--rounds", default=3, show_default=True)
@click.option("--port", default=8600, show_default=True)
def main(sizes: tuple[int, ...], rounds: int, port: int) -> None:
    columns = ["MB", "way", "pause s", "ready to released s", "whole move s"]
    with rig(port) as site:
        rows = [
            [megabytes, name, *(f"{seconds:.2f}" for seconds in measure(site, *way, megabytes, rounds))]
            for megabytes in sizes
            for name, way in WAYS.items()
        ]
    print_table([dict(zip(columns, row, strict=True)) for row in rows], columns)


if __name__ == "__main__":
    main()
