"""Timing TCP connections from a cluster's host. A handshake takes one round trip."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from federation.slurm.errors import Unreadable

TRIES = 3
CONNECT_SECONDS = 2

# Runs on the cluster, on Python 3.6 or later. The name is looked up first, so that DNS isn't timed.
PROBE = """
import json, socket, sys, time
from concurrent.futures import ThreadPoolExecutor

asked = json.load(sys.stdin)

def connect(family, kind, protocol, _, place):
    with socket.socket(family, kind, protocol) as line:
        line.settimeout(asked["seconds"])
        began = time.perf_counter()
        line.connect(place)
        return 1000 * (time.perf_counter() - began)

def measure(address):
    host, _, port = address.rpartition(":")
    try:
        ways = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        return {"error": str(error)}
    times = []
    for way in ways[:2]:
        try:
            while len(times) < asked["tries"]:
                times.append(connect(*way))
        except OSError as error:
            failure = {"error": error.strerror or str(error)}
    return {"ms": min(times)} if times else failure

with ThreadPoolExecutor(len(asked["addresses"])) as pool:
    print(json.dumps(list(pool.map(measure, asked["addresses"]))))
"""


@dataclass(frozen=True, slots=True)
class RoundTrip:
    ms: float | None = None
    error: str = ""


def probe_request(addresses: Sequence[str]) -> str:
    return json.dumps({"addresses": list(addresses), "tries": TRIES, "seconds": CONNECT_SECONDS})


def read_round_trips(text: str, addresses: Sequence[str]) -> dict[str, RoundTrip]:
    try:
        return {
            address: RoundTrip(round(found["ms"], 3)) if "ms" in found else RoundTrip(error=found["error"])
            for address, found in zip(addresses, json.loads(text), strict=True)
        }
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise Unreadable(f"python3 printed {text[:200]!r} instead of round trips") from error
