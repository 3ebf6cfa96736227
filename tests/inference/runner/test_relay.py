import os
import signal
import socket

import psutil
import pytest

from inference.runner import proof, status
from tests.inference.runner.jobs import BEARER, heard

GET = b"GET %s HTTP/1.1\r\nAuthorization: %s\r\n\r\n"


def test_only_a_caller_that_proves_the_secret_reaches_the_engine(node):
    job = node.serve()
    silent = job.dial()
    for opening in (b"GET /health HTTP/1.1\r\n\r\n", b"x" * 500, b"moorage1 shell 00\n"):
        link = job.dial()
        link.sendall(opening)
        assert heard(link) == b""
    guesser = job.dial()
    guesser.sendall(proof.greeting(proof.TALK)[0])
    guesser.sendall(heard(guesser).split()[0] + b"\n" + GET % (b"/think", b""))
    assert heard(guesser) == b""

    assert heard(job.connect(then=GET % (b"/", b"sent with the proof"))).endswith(b"sent with the proof")
    body = os.urandom(20_000_000)
    assert job.request("POST", "/", body).read() == body
    assert heard(silent) == b""
    assert not (job.folder / "thinking").exists()


def test_hundreds_of_connections_are_kept_apart(node):
    job = node.serve()
    links = [job.connect() for _ in range(300)]
    for number, link in enumerate(links):
        link.sendall(GET % (b"/", b"caller %d." % number))
    assert all(heard(link).endswith(b"caller %d." % number) for number, link in enumerate(links))


def test_a_caller_that_reads_nothing_holds_the_engine_back_and_one_that_leaves_stops_it(node):
    job = node.serve()
    before = psutil.Process(job.process.pid).memory_info().rss
    link = job.connect(then=GET % (b"/flood", b""))
    sent = int(job.wait(lambda: job.read("flooded"), "the flood to stall"))
    assert sent < 100_000_000
    assert psutil.Process(job.process.pid).memory_info().rss - before < 5_000_000
    assert sum(map(len, iter(lambda: heard(link), b""))) == sent

    link = job.connect(then=GET % (b"/think", b""))
    job.wait((job.folder / "thinking").exists, "the request")
    link.shutdown(socket.SHUT_RDWR)
    job.wait((job.folder / "stopped-thinking").exists, "the engine to see the caller leave")


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_the_replica_and_its_streams_finish(node, number):
    job = node.run(hold=True)
    job.reach(status.STARTING)
    conditions = job.watch()
    assert next(conditions) == proof.STARTING
    assert job.connect() is None
    (job.folder / "hold").unlink()
    assert next(conditions) == proof.READY
    stream = job.request("GET", "/slow", headers=BEARER)
    assert stream.read(5) == b"begin"

    [engine] = job.starts[0]["pids"]
    # Slurm sends TERM to each process of a job that it cancels.
    os.kill(engine, signal.SIGTERM)
    job.process.send_signal(number)
    assert next(conditions) == proof.DRAINING
    assert job.connect() is None
    job.reach(status.DRAINING)
    (job.folder / "go-on").touch()
    assert stream.read() == b"end"
    assert job.process.poll() is None

    job.opened.close()
    assert job.process.wait(30) == 0
    assert list(conditions) == []
    assert not psutil.pid_exists(engine)
