"""Knows nothing of Moorage: program.py FOLDER MEGABYTES. It counts, and obeys files that appear in FOLDER."""

import json
import mmap
import os
import signal
import sys
import tempfile
import threading
import time

folder, size = sys.argv[1], int(sys.argv[2]) * 2**20
name, block = os.urandom(4).hex(), os.urandom(2**20)
memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
for at in range(0, size, len(block)):
    memory[at : at + len(block)] = block
for page in range(0, size, 4096):
    memory[page : page + 8] = page.to_bytes(8, "big")
# One page in a hundred keeps changing.
changing, marks = size // 409600, {}


def intact():
    for page in range(0, size, 4096):
        at = page % len(block)
        if memory[page : page + 4096] != marks.get(page, page).to_bytes(8, "big") + block[at + 8 : at + 4096]:
            return False
    return True


def where_and_when():
    """A move may fall between two calls."""
    node, now = os.uname().nodename, time.time()
    return (node, now) if node == os.uname().nodename else where_and_when()


def tick():
    """Notes each time that the process stood still: where and when it stopped, and went on."""
    global ticks
    last = where_and_when()
    while True:
        time.sleep(0.01)
        now, ticks = where_and_when(), ticks + 1
        if now[0] != last[0] or now[1] - last[1] > 0.05:
            stalls.append((*last, *now))
        last = now


ticks, stalls = 0, []
threading.Thread(target=tick, daemon=True).start()
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda number, _: os.write(1, f"signal {number}\n".encode()))
with open(f"{folder}/counts", "w", buffering=1) as counts, tempfile.TemporaryFile() as deleted:
    deleted.write(block[:5000])
    for step in range(10**9):
        for index in range(step % 10, changing, 10):
            page = size // 2 + index * 4096
            memory[page : page + 8], marks[page] = step.to_bytes(8, "big"), step
        counts.write(f"{step} {os.uname().nodename} {time.time()} {time.monotonic()}\n")
        os.write(1, f"step {step} {name}\n".encode())
        if os.path.exists(f"{folder}/report"):
            os.remove(f"{folder}/report")
            with open(f"{folder}/stalls.json", "w") as file:
                print(json.dumps(stalls), file=file)
        if os.path.exists(f"{folder}/finish"):
            break
        time.sleep(0.2)
    deleted.seek(0)
    kept = deleted.read() == block[:5000]
seen = ticks
time.sleep(2)
print("intact" if intact() and kept and ticks > seen else "damaged", file=sys.stderr)
sys.exit(7)
