"""A job of the standard library alone. Each step depends on all before it, and is logged to a shared file."""

import argparse
import hashlib
import os
import random
import signal
import time

from moorage_handoff import Handoff, leader, rank

parser = argparse.ArgumentParser()
parser.add_argument("--megabytes", type=float, default=2)
parser.add_argument("--changing", choices=["little", "all"], default="little")
parser.add_argument("--steps", type=int)
parser.add_argument("--save-every", type=float)
parser.add_argument("--warning-seconds", type=float, default=leader.WARNING_SECONDS)
parser.add_argument("--digests", action="store_true")
parser.add_argument("--coupled", action="store_true", help="a step waits for every rank, like a collective")
parser.add_argument("--stop-before", help="stop the process just before this task")
parser.add_argument("--crash", action="store_true")
parser.add_argument("--rdma", help="have stand-in RDMA, which is sound or has this fault")
options = parser.parse_args()
leader.WARNING_SECONDS = options.warning_seconds
number, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

if options.rdma:
    from stand_in_rdma import install

    install(options.rdma)

if options.stop_before:
    task = getattr(rank.Rank, f"_do_{options.stop_before}")

    def stop_first(*args, **kwargs):
        setattr(rank.Rank, task.__name__, task)
        signal.raise_signal(signal.SIGSTOP)
        return task(*args, **kwargs)

    setattr(rank.Rank, f"_do_{options.stop_before}", stop_first)

random.seed(number)
chance = random.Random(number + 100)
data = bytearray(int(options.megabytes * 2**20))
counters = {"chain": ""}
log = os.open(f"steps-{number}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

handoff = Handoff(data=data, chance=chance, counters=counters)
handoff.configure(save_every=options.save_every, shadow=not options.digests)
for step in handoff.steps(options.steps):
    if options.crash:
        raise RuntimeError("The step failed.")
    places = range(0, len(data), 4096) if options.changing == "all" else [chance.randrange(len(data))]
    for place in places:
        data[place] = (data[place] + 1 + step % 200) % 256
    seen = f"{counters['chain']} {random.random()} {data[chance.randrange(len(data))]}"
    counters["chain"] = hashlib.sha256(seen.encode()).hexdigest()[:16]
    os.write(log, f"{step} {os.environ.get('NAME')}\n".encode())
    if options.coupled:
        os.mkdir(f"reached-{step}-{number}")
        while not all(os.path.exists(f"reached-{step}-{other}") for other in range(ranks)):
            time.sleep(0.001)
    if not options.steps:
        time.sleep(0.005 * (1 + number))
        if os.path.exists("finish"):
            break
print("result", step + 1, counters["chain"], hashlib.sha256(data).hexdigest())
