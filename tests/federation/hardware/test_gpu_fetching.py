import os
import socket
import threading

import pytest

from federation.hardware.gpus import fetching
from federation.hardware.gpus.fetching import fetch, target_of
from federation.hardware.gpus.values import NoReading
from federation.slurm.access import Access
from federation.slurm.driver import Slurm
from federation.slurm.shell import LocalShell
from tests.support.exporter import dcgm, running_exporter
from tests.support.sshd import running_sshd


@pytest.fixture
def exporter():
    with running_exporter() as server:
        yield server


def test_a_node_that_misbehaves_harms_no_other(exporter, monkeypatch):
    monkeypatch.setattr(fetching, "EACH_SECONDS", 4)

    def drip(handler):
        while not exporter.closing.wait(0.1):
            handler.wfile.write(b"H")

    def flood(handler):
        handler.reply(200, **{"Content-Length": 2**40})
        while True:
            handler.wfile.write(b"#" * 65536)

    elsewhere = exporter.serve("elsewhere", dcgm([1]))
    cases = {
        "hangs": (lambda handler: exporter.closing.wait(), "no answer in 4 s"),
        "drips": (drip, "no answer in 4 s"),
        "floods": (flood, "sent too much"),
        "noise": (lambda handler: handler.reply(200, os.urandom(1 << 20)), "sent too much"),
        "cuts": (lambda handler: handler.reply(200, dcgm([1]).encode(), **{"Content-Length": 9999}), "short"),
        "moves": (lambda handler: handler.reply(302, Location=elsewhere), "redirects aren't followed"),
        "busy": (lambda handler: handler.reply(503, b"a secret"), "answered 503."),
        "babbles": (lambda handler: handler.wfile.write(b"a secret\n"), "did not answer in HTTP"),
        "page": ("<html>a secret</html>", "has no GPU"),
    }
    urls = {name: exporter.serve(name, answer) for name, (answer, _) in cases.items()}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        urls |= {
            "deaf": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "well": exporter.serve("well", dcgm([7])),
        }
        outcomes = fetch({name: target_of(url) for name, url in urls.items()})
    assert [gpu.utilisation for gpu in outcomes.pop("well")] == [7]
    assert "refused" in str(outcomes["deaf"])
    assert {
        name: str(outcomes[name]) for name, (_, why) in cases.items() if why not in str(outcomes[name])
    } == {}
    assert "/elsewhere" not in exporter.asked
    assert "secret" not in str(outcomes)


def test_nodes_are_asked_at_once(exporter):
    everyone = threading.Barrier(40, timeout=9)

    def together(handler):
        everyone.wait()
        handler.reply(200, dcgm([1]).encode())

    outcomes = fetch({str(n): target_of(exporter.serve(n, together)) for n in range(40)})
    assert [type(outcome) for outcome in outcomes.values()] == [list] * 40


def test_a_sweep_ends_on_time_whatever_is_unanswered(exporter, monkeypatch):
    monkeypatch.setattr(fetching, "ALL_SECONDS", 0.5)
    outcomes = fetch({"a": target_of(exporter.serve("a", lambda handler: exporter.closing.wait()))})
    assert "when the sweep's 0.5 s were over" in str(outcomes["a"])


@pytest.mark.parametrize(
    "url",
    [
        "node:9400",
        "file:///x",
        "http://a:b@n/",
        "ssh://-v",
        "ssh://n/ls",
        "http://n:99999/",
        "http://n/a b",
        "http://[",
    ],
)
def test_an_address_that_is_not_plain_is_refused(url):
    with pytest.raises(NoReading, match="Use http"):
        target_of(url)


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_a_node_with_no_exporter_is_read_over_ssh_from_the_login_host(tmp_path):
    node = tmp_path / "node"
    # The node has only these programs, so that no real GPU's tool answers.
    node.mkdir()
    for tool in ("sh", "timeout"):
        (node / tool).symlink_to(f"/usr/bin/{tool}")
    with running_sshd(ForceCommand=f'PATH={node}; eval "$SSH_ORIGINAL_COMMAND"') as sshd:
        (tmp_path / "hosts").write_text(f"node {sshd.access['ssh_host_key']}")
        settings = f"-F /dev/null -i {sshd.access['ssh_key']} -oHostKeyAlias=node"
        program(
            tmp_path / "login/ssh", f'exec /usr/bin/ssh {settings} -oUserKnownHostsFile={tmp_path}/hosts "$@"'
        )
        access = Access(partitions_file="/nowhere", work_root="/nowhere", path=f"{tmp_path}/login:/usr/bin")
        slurm = Slurm("lab", access, LocalShell(access), timeout=30)

        def read():
            return fetch({"n": target_of(f"ssh://127.0.0.1:{sshd.access['ssh_port']}")}, slurm.run_python)[
                "n"
            ]

        program(node / "rocm-smi", """echo '{"card0": {"GPU use (%)": "12"}}'""")
        assert [gpu.utilisation for gpu in read()] == [12]
        xml = "<nvidia_smi_log><gpu><uuid>GPU-a</uuid></gpu></nvidia_smi_log>"
        program(node / "nvidia-smi", f"[ $1 = -L ] && echo 'GPU 2: H100 (UUID: GPU-a)' || echo '{xml}'")
        assert [(gpu.index, gpu.uuid) for gpu in read()] == [(2, "GPU-a")]
        program(node / "nvidia-smi", "echo 'Failed to initialize NVML'; exit 9")
        assert "could not be read: Failed to initialize NVML" in str(read())
