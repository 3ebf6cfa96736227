"""Two clusters whose only nodes are QEMU guests, set up for live moves. Their controllers stay here."""

import re
import secrets
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from federation.provisioning import live
from moorage_live.packing import packed_keeper
from portal.sandbox.cluster import Cluster
from portal.sandbox.mariadb import MariaDB
from portal.sandbox.munge import Munge
from portal.sandbox.slurm_conf import Node
from portal.sandbox.slurmdbd import Slurmdbd
from tests.support import stack
from tests.support.guests import Guest, running_guests
from tests.support.sshd import install_wrapper

# Debian has this unprivileged account both here and in the guests, so none has to be made.
USER = "games"
AS_USER = '#!/bin/sh\nexec setpriv --reuid={user} --regid={user} --init-groups {wrapper} "$@"\n'


@dataclass
class GuestSites:
    clusters: dict[str, Cluster]
    guests: dict[str, Guest]  # by cluster
    volume: Path  # the one folder that both guests mount
    access: dict  # runs jobs as USER


def _start_node(guest, cluster, munge):
    """Slurm's ports are carried between the two loopbacks, so the configuration holds on both sides."""
    conf, (node,) = cluster.conf, cluster.conf.nodes
    text = re.sub(r"(?m)^(TaskProlog|CommunicationParameters)=.*\n", "", conf.node_conf(node).read_text())
    text = re.sub(r"(?m)^(SlurmdSpoolDir=).*", r"\1/var/spool/slurmd", text)
    text = re.sub(r"(?m)^(SlurmdPidFile=).*", r"\1/run/slurmd.pid", text)
    guest.write("/etc/slurm/slurm.conf", text.replace("=jobacct_gather/linux", "=jobacct_gather/none"))
    guest.write("/etc/slurm/cgroup.conf", (conf.folder / "cgroup.conf").read_text())
    guest.write("/etc/slurm/gres.conf", (conf.folder / "gres.conf").read_text())
    guest.write(munge.folder / "key", (munge.folder / "key").read_text(), mode=0o600)
    guest.reach(conf.port)
    guest.expose(conf.node_ports[0])
    guest.run(
        f"mkdir -p /var/spool/slurmd; cd {munge.folder};"
        f" munged --force --socket={munge.socket} --key-file=$PWD/key --pid-file=$PWD/pid"
        f" --seed-file=$PWD/seed --log-file=$PWD/log; slurmd -N {node.name} </dev/null >/dev/null 2>&1"
    )


def _allow_live_moves(guest, key):
    """As the deployment does."""
    guest.write(live.HELPER, packed_keeper(), mode=0o755)
    guest.write(live.KEY, key, mode=0o600)
    guest.write("/etc/sudoers.d/moorage-live", live.SUDO_RULE, mode=0o440)
    guest.run(f"groupmod -n moorage-users {USER}")  # a job has only the groups that its controller knows


@contextmanager
def slurm_in_guests(names=("lab", "twin")):
    """Each guest sees its own cluster's folders and the volume, and nothing of the other's."""
    with stack.open_folder() as root, ExitStack() as cleanup:
        port, munge = stack.free_ports(2), Munge(root)
        mariadb = MariaDB(root, port, secrets.token_hex(16), ["accounting"])
        slurmdbd = Slurmdbd(root, "accounting", port + 1, munge, mariadb)
        for service in (munge, mariadb, slurmdbd):
            cleanup.callback(service.stop, kill=True)
            service.start()
        clusters = {
            name: Cluster(root, name, [Node(f"{name}-1")], stack.free_ports(2), slurmdbd, [])
            for name in names
        }
        volume = root / "volume"
        (volume / "state").mkdir(parents=True)
        (volume / "state").chmod(0o1733)
        for cluster in clusters.values():
            cluster.conf.write()
            cleanup.callback(cluster.controller.stop, kill=True)
            cluster.controller.start()
        shared = {path: path for path in (volume, *(cluster.conf.folder for cluster in clusters.values()))}
        booted = cleanup.enter_context(running_guests(len(names), memory_mb=1024, shared=shared))
        guests, key = dict(zip(names, booted, strict=True)), live.new_key()
        for name, guest in guests.items():
            for other in set(names) - {name}:
                guest.run(f"umount {clusters[other].conf.folder}")
            _allow_live_moves(guest, key)
            _start_node(guest, clusters[name], munge)
        (root / "bin").mkdir()
        wrapper = root / "bin/as-user"
        wrapper.write_text(AS_USER.format(user=USER, wrapper=install_wrapper(root / "bin")))
        wrapper.chmod(0o755)
        yield GuestSites(clusters, guests, volume, {"shared_user": USER, "wrapper": str(wrapper)})
