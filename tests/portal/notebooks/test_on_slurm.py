"""The real JupyterLab in a real Slurm job, reached as the hub's proxy reaches it."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import aiohttp
import pytest

from federation.actions.volumes import create_volume
from federation.slurm.ssh import close_connections
from inference.runner import proof
from inference.site import attending as replicas
from portal.notebooks import attending, backchannel, names, recipe
from portal.notebooks.actions import start_notebook
from portal.notebooks.hub.forwarding import Proving, session_on
from portal.notebooks.reading import all_notebooks
from scheduling.models.notebooks import NotebookProfile

IDLE_SECONDS = 10


@pytest.fixture
def acme(lab, tmp_path):
    lab.set_access(tunnel_host="127.0.0.1")
    create_volume(lab.staff, "data", kind="nfs", path=str(tmp_path), clusters=["lab"], public=True)
    acme = lab.customer(reserved={"a100": 8})
    (tmp_path / f"projects/{acme.slug}_main").mkdir(parents=True)
    return acme


def reach(lab, notebook, state):
    def arrived():
        attending.attend(lab.cluster)
        now = all_notebooks().get(pk=notebook.pk)
        assert now.state in (state, "queued", "starting", "ready"), now.reason
        return now.state == state and now

    return lab.until(arrived, state, lambda: all_notebooks().get(pk=notebook.pk).reason)


def talk(place, conversation, key=None):
    async def run():
        async with session_on(Proving(place)) as session:
            session.headers["Authorization"] = f"token {key or proof.engine_key(place.secret)}"
            return await conversation(session, f"http://notebook{names.base_url(place.user)}api")

    return asyncio.run(run())


async def status(session, api):
    async with session.get(f"{api}/status") as response:
        return response.status


def running(code):
    async def conversation(session, api):
        async with session.post(f"{api}/kernels", json={"path": ""}) as response:
            kernel = (await response.json())["id"]
        async with session.ws_connect(f"{api}/kernels/{kernel}/channels") as socket:
            header = {"msg_id": "1", "msg_type": "execute_request", "session": "1", "version": "5.3"}
            blanks = {"parent_header": {}, "metadata": {}, "channel": "shell"}
            await socket.send_json({"header": header, "content": {"code": code, "silent": False}, **blanks})
            async for message in socket:
                if (said := json.loads(message.data))["msg_type"] == "stream":
                    return said["content"]["text"]
        return "the notebook ended first"

    return conversation


def test_through_a_tunnel_only_the_hub_reaches_a_notebook_which_stops_when_idle_and_not_while_busy(
    lab, acme, monkeypatch
):
    desk = recipe.Desk
    monkeypatch.setattr(recipe, "Desk", lambda *fields: desk(*fields)._replace(idle_seconds=IDLE_SECONDS))
    notebook = reach(lab, start_notebook(acme.member, acme.project), "ready")
    place = backchannel._place(notebook, [])
    assert notebook.port != notebook.node_port
    replicas.look(lab.cluster)  # which closes the tunnels of replicas that have gone
    assert talk(place, status) == 200
    assert talk(place, status, "a neighbour's guess") == 403
    with pytest.raises(aiohttp.ClientConnectionError):
        talk(replace(place, secret="another notebook's"), status)

    close_connections()
    place = backchannel._place(reach(lab, notebook, "ready"), [])
    silent_work = (
        "import os, time, ipykernel\n"
        f"time.sleep({IDLE_SECONDS * 1.4}); open('kept', 'w').close()\n"
        "print(ipykernel.get_connection_info(unpack=True)['transport'], 'MOORAGE_SECRET' in os.environ)"
    )
    assert talk(place, running(silent_work)).split() == ["ipc", "False"]

    stopped = reach(lab, notebook, "stopped")
    assert "sitting idle" in stopped.reason
    assert stopped.workload.state == "succeeded"
    assert Path(stopped.folder, "kept").exists()
    log = lab.output(stopped.workload)
    assert place.secret not in log
    assert proof.engine_key(place.secret) not in log


def test_a_notebook_that_is_preempted_or_cannot_start_says_so(lab, acme):
    NotebookProfile.objects.create(name="cheap", title="Cheap", gpu_model="a100", tier="reclaimable")
    NotebookProfile.objects.create(name="broken", title="Broken", gpu_model="h100", command="no-such-lab")
    broken = start_notebook(acme.admin, acme.project, "broken")
    cheap = start_notebook(acme.member, acme.project, "cheap")
    reach(lab, cheap, "ready")
    assert "There is no no-such-lab on the job's PATH" in reach(lab, broken, "stopped").reason

    acme.submit(tier="guaranteed", gpus=8, gpu_model="a100")
    stopped = reach(lab, cheap, "stopped")
    assert stopped.reason == "It was preempted by work on a stronger tier."
    assert stopped.workload.attempts.count() == 1
