"""One node's emulated hardware, and what its BMC can be told to do."""

import re
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from portal.sandbox import ports, programs
from portal.sandbox.bmc import readings, resources
from portal.sandbox.cluster import Cluster
from portal.sandbox.slurm_conf import Node

ALLOCATIONS_LAST_SECONDS = 2
BOOT_SECONDS = 1
# Until BatchStartTimeout and MessageTimeout have passed, Slurm takes a missing job to be still starting.
BOOT_SECONDS_AFTER_JOBS = 23


class BadRequest(Exception):
    pass


class Allocations:
    """Which GPUs Slurm has given out. It is asked only when a reading is, once for all of its nodes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._lock = cluster, threading.Lock()
        self._known: dict[str, set[int]] = {}
        self._good_until = 0.0

    def on(self, node: str) -> set[int]:
        # While one thread waits for Slurm, the others take what was last known.
        if time.monotonic() > self._good_until and self._lock.acquire(blocking=not self._known):
            try:
                if time.monotonic() > self._good_until:
                    self._ask()
                    self._good_until = time.monotonic() + ALLOCATIONS_LAST_SECONDS
            finally:
                self._lock.release()
        return self._known.get(node, set())

    def _ask(self) -> None:
        if not ports.accepts(self._cluster.conf.port):
            return
        text = self._cluster.controller.answer([programs.find("scontrol"), "-do", "show", "nodes"]) or ""
        for name, indices in re.findall(r"^NodeName=(\S+) .*? GresUsed=\S*IDX:([^)]*)", text, re.MULTILINE):
            ranges = re.findall(r"(\d+)(?:-(\d+))?", indices)
            self._known[name] = {n for low, high in ranges for n in range(int(low), int(high or low) + 1)}


class Machine:
    def __init__(self, cluster: Cluster, node: Node, allocations: Allocations) -> None:
        self.node, self.memory = node, cluster.nodes.memory(node)
        self._nodes, self._allocations = cluster.nodes, allocations
        self._switch = ThreadPoolExecutor(1)
        self._booting = False
        self._down_until = 0.0

    def resource(self, path: str) -> resources.Resource | None:
        booting, hardware = self._booting, self.memory.read()
        allocated = self._allocations.on(self.node.name) if path.endswith("/Power") else ()
        watts = readings.node_watts(self.node, hardware, allocated)
        return resources.of_node(self.node, hardware, booting, watts).get(path)

    def metrics(self) -> str:
        return readings.dcgm_metrics(self.node, self.memory.read(), self._allocations.on(self.node.name))

    def reset(self, body: dict[str, Any]) -> None:
        """Answers at once, as a BMC does, and throws the switch afterwards."""
        kind = body.get("ResetType")
        if kind not in resources.RESETS:
            raise BadRequest(f"ResetType must be one of {', '.join(resources.RESETS)}.")
        off, on = kind not in ("On", "ForceOn"), kind not in ("ForceOff", "GracefulShutdown")
        self._booting = on
        if off:
            with self.memory.changed() as hardware:
                hardware.lose_power()
        self._switch.submit(self._throw, off, on)

    def _throw(self, off: bool, on: bool) -> None:
        try:
            if off and self._nodes.power_off(self.node):
                self._down_until = time.monotonic() + BOOT_SECONDS_AFTER_JOBS
            if on and not self.memory.read().on:
                self._booting = True
                time.sleep(max(BOOT_SECONDS, self._down_until - time.monotonic()))
                self._nodes.power_on(self.node)
        except Exception:
            traceback.print_exc()  # nobody waits for this thread
        finally:
            self._booting = False

    def set_boot(self, body: dict[str, Any]) -> None:
        boot = body.get("Boot")
        if not isinstance(boot, dict) or any(v not in resources.BOOT.get(k, ()) for k, v in boot.items()):
            raise BadRequest("Only Boot can be changed, and only to its allowable values.")
        with self.memory.changed() as hardware:
            hardware.boot |= boot

    def set_cap(self, body: dict[str, Any]) -> None:
        match body:
            case {"PowerControl": [{"PowerLimit": {"LimitInWatts": None | int() as watts}}]} if (
                watts or 0
            ) >= 0:
                with self.memory.changed() as hardware:
                    hardware.cap_watts = watts or None
            case _:
                raise BadRequest("Give PowerControl[0].PowerLimit.LimitInWatts, as whole watts or null.")

    def insert(self, body: dict[str, Any]) -> None:
        """The image is never fetched."""
        if not body.get("Image") or not isinstance(body["Image"], str):
            raise BadRequest("Give the address of an Image.")
        with self.memory.changed() as hardware:
            hardware.image = body["Image"]

    def eject(self, body: dict[str, Any]) -> None:
        with self.memory.changed() as hardware:
            hardware.image = None
