"""Services that move between two real clusters, under requests through the real gateway."""

import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import httpx
import pytest

from inference.actions.keys import create_key
from inference.actions.moving import move_endpoint
from inference.actions.services import create_service, update_service
from scheduling.actions.quotas import set_quota
from tests.support.gateway import running_gateway
from tests.support.moves import join_up
from tests.support.serving import ServingLab, live

# It lingers when it is stopped, as a database that flushes would.
COUNTER = """
import http.server, os, signal, time

me, state = os.environ["MOORAGE_WORKLOAD"], os.environ["MOORAGE_STATE_DIR"]


def note(what):
    with open(f"{state}/notes", "a+") as notes:
        print(me, what, file=notes)
        notes.seek(0)
        return notes.read().count("request")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        time.sleep(0.05)
        answer = f"{me} {note('request')}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


note("began")
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), note("ended"), os._exit(0)))
http.server.HTTPServer((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
"""
COMMAND = f"exec {sys.executable} -IS -c {shlex.quote(COUNTER)}"


@pytest.fixture
def serving(committed, lab, tmp_path):
    serving = ServingLab(lab, tmp_path)
    lab.join("twin")
    (tmp_path / "state").mkdir()
    join_up(tmp_path)
    serving.acme = lab.customer(agree=False)
    set_quota(lab.staff, serving.acme.tenant, 1)
    lab.agree()
    return serving


def service_on_lab(serving, **settings):
    settings = {"command": COMMAND, "cluster": "lab", "gpus": 1, "gpu_model": "h100"} | settings
    service = create_service(serving.acme.admin, serving.acme.project, "counter", tier="flexible", **settings)
    serving.reach(service, "ready")
    return service


@contextmanager
def steady_requests(serving):
    """Yields a function that waits until a replica answers. On leaving, none has failed."""
    key, stop, answers = create_key(serving.acme.member, serving.acme.project)[1], threading.Event(), []

    def load(url):
        with httpx.Client(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=120) as client:
            while not stop.is_set():
                answer = client.post(url.replace("/v1", "/services/main/counter/"))
                assert answer.status_code == 200, answer.text
                answers.append(answer.text.split())

    def heard_from(replica):
        def heard():
            return any(who == replica.pk for who, _ in answers) or any(each.done() for each in loads)

        serving.until(heard, f"{replica} to answer")
        return answers

    with ThreadPoolExecutor(3) as threads, running_gateway() as url:
        loads = [threads.submit(load, url) for _ in range(3)]
        try:
            yield heard_from
        finally:
            stop.set()
        assert [each.result() for each in loads] == [None] * 3


def moved(serving, service):
    (move,) = move_endpoint(serving.acme.admin, service, "twin")
    serving.until(lambda: move.refresh_from_db() or move.ended_at, "the move to end")
    assert (move.phase, move.reason) == ("done", "")
    (replica,) = live(service)
    assert replica.workload.cluster.name == "twin"
    return replica


def test_a_stateless_service_moves_within_a_full_quota_and_no_request_fails(serving):
    service = service_on_lab(serving)
    with steady_requests(serving) as heard_from:
        heard_from(live(service)[0])
        heard_from(moved(serving, service))


def test_a_stateful_service_keeps_its_data_and_its_url_and_never_runs_twice(serving):
    service = service_on_lab(serving, stateful=True, volumes=["shared"])
    (first,) = live(service)
    with steady_requests(serving) as heard_from:
        heard_from(first)
        heard_from(second := moved(serving, service))
        update_service(serving.acme.admin, service, environment={"VERSION": "2"})
        serving.until(lambda: live(service) not in ([], [second]), "a replica with the new settings")
        (third,) = live(service)
        answers = heard_from(third)
    assert sorted(int(count) for _, count in answers) == list(range(1, len(answers) + 1))
    notes = [line.split() for line in Path(service.state_folder, "notes").read_text().splitlines()]
    assert [who for who, _ in groupby(who for who, _ in notes)] == [first.pk, second.pk, third.pk]
    assert [first.pk, "ended"] in notes
