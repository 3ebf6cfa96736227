"""A Slurm cluster: one controller, and a slurmd for each node."""

import contextlib
import json
import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from portal.sandbox import keeper, ports, processes, programs
from portal.sandbox.bmc.state import Memory
from portal.sandbox.files import make_folder
from portal.sandbox.service import Service
from portal.sandbox.slurm_conf import ClusterConf, Node, unix_user
from portal.sandbox.slurmdbd import Slurmdbd


class Controller(Service):
    def __init__(self, root: Path, conf: ClusterConf) -> None:
        super().__init__(root, f"slurmctld-{conf.name}", [conf.port])
        self.conf = conf

    def environment(self) -> dict[str, str]:
        return {**super().environment(), "SLURM_CONF": str(self.conf.slurm_conf)}

    def launch(self) -> None:
        self.spawn([programs.find("slurmctld"), "-D"], env=programs.loopback_hostname())

    def is_ready(self) -> bool:
        return super().is_ready() and self.node_states() is not None

    def node_states(self) -> dict[str, str] | None:
        text = self.answer([programs.find("scontrol"), "--oneliner", "show", "nodes"])
        if text is None:
            return None
        return dict(re.findall(r"^NodeName=(\S+) .*? State=(\S+)", text, re.MULTILINE))


class Nodes(Service):
    """The slurmd of each node that has power, under a keeper that also holds on to their jobs."""

    def __init__(self, root: Path, conf: ClusterConf, controller: Controller) -> None:
        super().__init__(root, f"slurmd-{conf.name}", conf.node_ports)
        self.conf = conf
        self.controller = controller

    def memory(self, node: Node) -> Memory:
        return Memory(self.conf.folder, node.name)

    def powered(self) -> list[Node]:
        return [node for node in self.conf.nodes if self.memory(node).read().on]

    def launch(self) -> None:
        self.spawn(self._keeping(self.powered()), env=programs.loopback_hostname())
        deadline = time.monotonic() + 10
        while not self.is_running() and super().is_running() and time.monotonic() < deadline:
            time.sleep(0.02)

    def is_running(self) -> bool:
        powered = self.powered()
        return len(self._daemons()) >= len(powered) if powered else self.controller.is_running()

    def is_ready(self) -> bool:
        port = dict(zip(self.conf.nodes, self.ports, strict=True))
        return all(ports.accepts(port[node]) for node in self.powered())

    def power_off(self, node: Node) -> bool:
        """Its slurmd and its jobs die with no word to the controller. Returns whether it had jobs."""
        with self.memory(node).changed() as hardware:
            hardware.lose_power()
        doomed: set[psutil.Process] = set()

        def left() -> set[psutil.Process]:
            found = processes.matching(on_it)
            doomed.update(processes.with_descendants(doomed | found | _keepers_of(found)))
            alive = set(filter(processes.is_alive, doomed))
            # Stopped first, or a slurmstepd could see its task die, and report it.
            processes.send(alive, signal.SIGSTOP)
            return alive

        def on_it(process: psutil.Process) -> bool:
            if process.name() == "slurmd":
                return str(self.conf.node_conf(node)) in process.cmdline()
            return self._serves_a_job(process, node)

        had_jobs = bool(processes.matching(lambda process: self._serves_a_job(process, node)))
        processes.kill_all(left)
        return had_jobs

    def power_on(self, node: Node) -> None:
        """While its cluster is stopped, its slurmd starts with the others."""
        if self.controller.is_running():
            # Detached, so that it outlives the emulator. With -b, Slurm hears of a reboot.
            self.run([*self._keeping([node], "-b"), "--detach"], env=programs.loopback_hostname())
            port, deadline = self.ports[self.conf.nodes.index(node)], time.monotonic() + 10
            while not ports.accepts(port) and time.monotonic() < deadline:
                time.sleep(0.05)
        with self.memory(node).changed() as hardware:
            hardware.booted()

    def stop(self, kill: bool = False) -> None:
        """Jobs carry on, as they do on a real node whose slurmd has stopped."""
        if not kill:
            daemons = self._daemons()
            processes.send(daemons, signal.SIGTERM)
            processes.wait_until_gone(daemons, self.stop_seconds)
        processes.kill_all(self._daemons)

    def stop_with_jobs(self) -> None:
        # The keepers go last, so that whatever is forked meanwhile still falls to them.
        processes.kill_all(lambda: self.members() - processes.matching(_is_keeper))
        super().stop(kill=True)

    def members(self) -> set[psutil.Process]:
        return super().members() | processes.with_descendants(processes.matching(self._serves_a_job))

    def _keeping(self, nodes: Sequence[Node], *options: str) -> list[str]:
        slurmd = [programs.find("slurmd"), "-D", *options]
        commands = [[*slurmd, "-N", node.name, "-f", str(self.conf.node_conf(node))] for node in nodes]
        return [sys.executable, "-I", "-S", keeper.__file__, json.dumps(commands)]

    def _daemons(self) -> set[psutil.Process]:
        return self.marked() & processes.matching(lambda process: process.name() == "slurmd")

    def _serves_a_job(self, process: psutil.Process, node: Node | None = None) -> bool:
        """Finds a job's processes even when its keeper was killed."""
        folder = self.conf.folder.resolve()
        if process.name() == "slurmstepd":
            files = (Path(file.path) for file in process.open_files())
            return any(f == folder / f"slurmd-{node.name}.log" if node else f.parent == folder for f in files)
        environment = process.environ()
        if node and environment.get("SLURMD_NODENAME") != node.name:
            return False
        # A person's shell may have this SLURM_CONF too, but only slurmd sets SLURMD_NODENAME.
        return "SLURMD_NODENAME" in environment and environment.get("SLURM_CONF") == str(self.conf.slurm_conf)


def _is_keeper(process: psutil.Process) -> bool:
    return keeper.__file__ in process.cmdline()


def _keepers_of(children: set[psutil.Process]) -> set[psutil.Process]:
    found = set()
    for child in children:
        with contextlib.suppress(psutil.Error):
            if (parent := child.parent()) and parent.name() == keeper.OF_ONE_COMMAND:
                found.add(parent)
    return found


class Cluster:
    def __init__(
        self,
        root: Path,
        name: str,
        nodes: Sequence[Node],
        port: int,
        slurmdbd: Slurmdbd,
        gpu_models: Sequence[str],
    ) -> None:
        """Takes `port` and one more for each node."""
        self.name = name
        self.slurmdbd = slurmdbd
        self.state_root = root / "volume"
        self.conf = ClusterConf(
            name=name,
            nodes=tuple(nodes),
            folder=root / "clusters" / name,
            port=port,
            slurmdbd_port=slurmdbd.port,
            munge_socket=slurmdbd.munge.socket,
            gpu_models=tuple(gpu_models),
        )
        self.slurm_conf = self.conf.slurm_conf
        self.controller = Controller(root, self.conf)
        self.nodes = Nodes(root, self.conf, self.controller)

    @property
    def access(self) -> dict[str, str | bool]:
        """The secret with which a site worker reaches this cluster."""
        return {
            "slurm_conf": str(self.slurm_conf),
            "partitions_file": str(self.conf.partitions_file),
            "work_root": str(self.conf.work_root),
            "shared_user": unix_user(),
            "login_environment": False,
        }

    @property
    def env(self) -> dict[str, str]:
        """An environment in which Slurm's commands talk to this cluster."""
        environment = self.controller.environment()
        return {**environment, "PATH": f"{self.conf.bin}{os.pathsep}{environment['PATH']}"}

    def start(self) -> None:
        make_folder(self.state_root, 0o1777)
        if not self.controller.is_running():
            self.conf.write()
        self.controller.start()
        self.nodes.start()
        self.nodes.wait_for(self._nodes_have_registered)

    def stop(self, kill: bool = False) -> None:
        """Stop the daemons, and leave running jobs alone."""
        self.controller.stop(kill)
        self.nodes.stop(kill)

    def shut_down(self, kill: bool = False) -> None:
        """Stop the daemons and every job. Waiting jobs stay in the queue."""
        if not kill and self.controller.is_running() and ports.accepts(self.conf.port):
            # Otherwise Slurm would count them as running, and Moorage meter them, until the next start.
            self.nodes.stop()
            self.controller.answer([programs.find("scancel"), "--state=RUNNING"])
        self.controller.stop(kill)
        self.nodes.stop_with_jobs()

    def _nodes_have_registered(self) -> bool:
        states = self.controller.node_states()
        if not states:
            return False
        ours = [states.get(node.name, "UNKNOWN") for node in self.nodes.powered()]
        return not any("UNKNOWN" in state or "NOT_RESPONDING" in state for state in ours)
