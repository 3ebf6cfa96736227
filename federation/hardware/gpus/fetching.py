"""Reading many nodes' GPUs, from this host or from a cluster's login host."""

import base64
import json
import os
import random
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from federation.hardware.gpus import probe
from federation.hardware.gpus.formats import read_gpus
from federation.hardware.gpus.values import NoReading
from federation.hardware.records import GpuReading
from federation.slurm.access import ADDRESS
from federation.slurm.errors import SlurmError
from federation.slurm.shell import Reply, run_process

EACH_SECONDS = 10.0
ALL_SECONDS = 25.0
PROBE = Path(probe.__file__).read_text()
PORTS = {"http": 80, "https": 443, "ssh": 0}  # ssh has its own settings
TRUST = ("SSL_CERT_FILE", "SSL_CERT_DIR")

RunPython = Callable[[str, str, float], Reply]  # source, input and time-out
Outcome = list[GpuReading] | NoReading


class Target(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str


def target_of(url: str) -> Target:
    wrong = NoReading("Use http://HOST:PORT/PATH, https://HOST:PORT/PATH or ssh://NODE, with no login in it.")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise wrong from None
    path = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
    plain = (
        re.fullmatch(r"[!-~]+", url) and ADDRESS.fullmatch(parts.hostname or "") and "@" not in parts.netloc
    )
    if not plain or parts.scheme not in PORTS or (parts.scheme == "ssh" and path != "/"):
        raise wrong
    return Target(parts.scheme, parts.hostname or "", port or PORTS[parts.scheme], path)


def run_here(source: str, stdin: str, timeout: float) -> Reply:
    environment = {name: os.environ[name] for name in TRUST if name in os.environ}
    return run_process([sys.executable, "-I", "-S", "-c", source], environment, stdin, timeout)


def _outcome(target: Target, answer: object) -> Outcome:
    if not isinstance(answer, dict) or not all(isinstance(value, str) for value in answer.values()):
        return NoReading(f"The answer about {target.host} is damaged.")
    if "body" not in answer:
        why = answer.get("error", f"had not answered when the sweep's {ALL_SECONDS:g} s were over")
        return NoReading(f"{target.host} {''.join(filter(str.isprintable, why)).rstrip('.')}.")
    try:
        body = zlib.decompressobj().decompress(base64.b64decode(answer["body"]), probe.MOST_BYTES)
    except (ValueError, zlib.error):
        return NoReading(f"The answer about {target.host} is damaged.")
    try:
        return read_gpus(body.decode(errors="replace"))
    except NoReading as error:
        return NoReading(str(error))  # whose traceback would keep the body


def fetch(targets: Mapping[str, Target], run: RunPython = run_here) -> dict[str, Outcome]:
    """An outcome for each name."""
    if not targets:
        return {}
    # In a new order each time, so that many dead nodes don't always keep the same ones waiting.
    shuffled = dict(random.sample(list(targets.items()), len(targets)))
    request = json.dumps({"targets": shuffled, "each": EACH_SECONDS, "all": ALL_SECONDS})
    try:
        reply = run(PROBE, request, ALL_SECONDS + 10)
        answers = dict(json.loads(reply.output))
    except SlurmError as error:
        return dict.fromkeys(targets, NoReading(str(error)))
    except (ValueError, TypeError, RecursionError):
        why = " ".join(reply.errors.split())[-200:]
        return dict.fromkeys(targets, NoReading(f"python3 could not ask the nodes: {why}"))
    return {name: _outcome(target, answers.get(name, {})) for name, target in targets.items()}
