"""A site worker's part: finding where a cluster's notebooks listen, and keeping a way to each open."""

import logging
import random
import time
from contextlib import suppress
from itertools import takewhile

from federation.credentials import connect
from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from inference.runner import proof, status
from inference.site.attending import FIRST_PORT, LOOK_SECONDS, NOTEBOOK_WAY, UNREACHED, status_of
from inference.site.proving import condition_at
from portal.notebooks.actions import State, change, end_notebook
from portal.notebooks.reading import all_notebooks
from scheduling.models import Attempt, Cause
from scheduling.models.notebooks import Notebook
from tenants.locks import try_lock

log = logging.getLogger(__name__)

OWN_DOING = ("", Cause.ERROR)


def _reach(slurm: Slurm, notebook: Notebook, address: str, port: int) -> str:
    """Its condition. An address is stored, and a tunnel left open, only once the notebook answers there."""
    if notebook.port:
        condition = condition_at(notebook.host, notebook.port, notebook.pk)
        if condition or not slurm.access.tunnel_host:
            return condition
    way = NOTEBOOK_WAY + notebook.pk
    near = slurm.open_way(way, address, port, notebook.port)
    if condition := condition_at(*near, notebook.pk):
        change(notebook, host=near[0], port=near[1], node_address=address, node_port=port)
    else:
        slurm.close_ways(way.__eq__)
    return condition


def _greet(slurm: Slurm, notebook: Notebook, attempt: Attempt) -> None:
    """Its owner can write the status file, so nothing in it is trusted beyond being shown to them."""
    said = status_of(slurm, attempt)
    if said is None or said.port < FIRST_PORT:
        change(notebook, state=State.STARTING, detail="It has its node, and is starting.")
        return
    condition = _reach(
        slurm, notebook, notebook.node_address or slurm.node_address(attempt.nodes[0]), said.port
    )
    if condition == proof.READY and said.phase == status.READY:
        change(notebook, state=State.READY, detail="", folder=said.detail)
    elif not condition and said.phase not in (status.FAILED, status.DRAINING):
        change(notebook, state=State.STARTING, detail=UNREACHED)
    elif said.phase != status.READY:
        change(notebook, state=State.STARTING, detail=said.detail)


def _look_at(slurm: Slurm, notebook: Notebook, attempt: Attempt) -> None:
    workload = notebook.workload
    if workload.finished:
        said = status_of(slurm, attempt) if workload.cause in OWN_DOING else None
        end_notebook(notebook, said.detail if said and said.phase in (status.FAILED, status.DRAINING) else "")
    elif notebook.state != State.READY and attempt.nodes:
        _greet(slurm, notebook, attempt)
    elif notebook.node_port and slurm.access.tunnel_host:
        _reach(slurm, notebook, notebook.node_address, notebook.node_port)  # the tunnel may have dropped


def look(cluster: Cluster) -> None:
    slurm = connect(cluster)
    notebooks = all_notebooks().filter(ended_at=None, workload__cluster=cluster).in_bulk()
    started = Attempt.objects.filter(workload__in=notebooks, cluster=cluster, started_at__isnull=False)
    attempts = list(started.exclude(directory="").defer("verdicts"))
    # One that doesn't answer takes seconds. So new ones go first, and the rest by chance while time lasts.
    attempts.sort(key=lambda attempt: (notebooks[attempt.workload_id].state == State.READY, random.random()))
    until = time.monotonic() + LOOK_SECONDS
    for attempt in takewhile(lambda _: time.monotonic() < until, attempts):
        try:
            _look_at(slurm, notebooks[attempt.workload_id], attempt)
        except SlurmError as error:
            log.warning("The notebook %s on %s can't be looked at: %s", attempt.workload_id, cluster, error)
    live = {NOTEBOOK_WAY + name for name, notebook in notebooks.items() if notebook.ended_at is None}
    slurm.close_ways(lambda name: name.startswith(NOTEBOOK_WAY) and name not in live)


def attend(cluster: Cluster) -> None:
    with try_lock(f"notebooks {cluster.name}") as held, suppress(SlurmError):  # the heartbeat reports those
        if held and cluster.online:
            look(cluster)
