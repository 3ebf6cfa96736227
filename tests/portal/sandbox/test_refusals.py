"""What `moorage sandbox` says and leaves alone when it can't, or needn't, start."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys

import pytest

from portal.sandbox import processes
from portal.sandbox.fleet import PORT_COUNT
from portal.sandbox.folder import Folder, State
from tests.portal.sandbox.observe import process_noted_in, processes_using
from tests.support.stack import free_ports


def sandbox(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "portal.cli", "sandbox", *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )


def refusal(done):
    assert done.returncode == 1
    assert done.stdout == ""
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "never started")
    folder.create()
    folder.write(State())
    return folder


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


@pytest.mark.parametrize(
    ("offset", "service"), [(0, "web"), (25, "slurmd-standby"), (27, "provider"), (PORT_COUNT - 1, "bmc")]
)
def test_a_taken_port_is_named_and_nothing_starts(folder, offset, service):
    port = free_ports(PORT_COUNT)
    with socket.create_server(("127.0.0.1", port + offset)):
        message = refusal(sandbox("up", "--detach", "--json", "--dir", folder.path, "--port", port))
    assert f"Port {port + offset}, which the sandbox needs for {service}, is taken" in message
    assert "--port" in message
    assert not (folder.path / "logs").exists()
    assert not folder.root.is_symlink()
    assert folder.read().port == State().port


def test_a_missing_program_is_named_with_its_package(tmp_path):
    message = refusal(sandbox("up", "--detach", "--dir", tmp_path / "new", PATH=str(tmp_path)))
    assert "sbatch" in message
    assert "apt-get install" in message
    assert "slurm-client" in message
    assert not (tmp_path / "new").exists()


def test_a_failed_start_shows_the_log_and_stops_what_it_started(tmp_path):
    broken = tmp_path / "mariadb-install-db"
    broken.write_text("#!/bin/sh\necho the disk is on fire\nexit 3\n")
    broken.chmod(0o755)
    path = tmp_path / "new"
    options = ["--detach", "--dir", path, "--port", free_ports(PORT_COUNT)]
    message = refusal(sandbox("up", *options, PATH=f"{tmp_path}:{os.environ['PATH']}"))
    assert "mariadb failed with exit status 3" in message
    assert "the disk is on fire" in message
    assert (path / "logs/redis.log").exists()
    assert processes_using(path) == []
    assert stat.S_IMODE(path.stat().st_mode) == 0o700
    assert stat.S_IMODE((path / "sandbox.json").stat().st_mode) == 0o600


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_the_start_stops_what_has_started(tmp_path, number):
    stuck = tmp_path / "mariadb-install-db"
    stuck.write_text(f"#!/bin/sh\necho $$ > {tmp_path}/stuck\nexec sleep 600\n")
    stuck.chmod(0o755)
    path = tmp_path / "new"
    command = ["env", "--default-signal", f"PATH={tmp_path}:{os.environ['PATH']}", sys.executable]
    command += ["-m", "portal.cli", "sandbox", "up", "--dir", path, "--port", str(free_ports(PORT_COUNT))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as up:
        try:
            assert process_noted_in(tmp_path / "stuck") in processes_using(path)
        finally:
            up.send_signal(number)
        assert "Interrupted" in up.stderr.read()
    assert up.returncode == 1
    assert processes_using(path) == []


@pytest.mark.parametrize("command", ["up", "down", "info"])
def test_a_folder_with_other_files_is_left_as_it_is(tmp_path, command):
    tmp_path.chmod(0o750)
    (tmp_path / "thesis.tex").write_text("mine")
    assert "is not a sandbox" in refusal(sandbox(command, "--dir", tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o750


def test_without_a_sandbox_down_is_harmless_and_info_says_how_to_get_one(tmp_path):
    absent = str(tmp_path / "absent")
    assert json.loads(sandbox("down", "--json", MOORAGE_SANDBOX_DIR=absent).stdout)["running"] is False
    assert "moorage sandbox up" in refusal(sandbox("info", MOORAGE_SANDBOX_DIR=absent))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["stop", "moon"], "Its parts are web, gateway, workers"),
        (["stop", "cluster:moon"], "cluster:hq, cluster:campus, cluster:standby"),
        (["start", "web"], "The sandbox is down"),
    ],
)
def test_a_part_that_cannot_be_stopped_or_started_gets_the_reason(folder, arguments, expected):
    assert expected in refusal(sandbox(*arguments, "--dir", folder.path))


def test_down_spares_a_process_that_was_given_an_old_pid(folder, bystander):
    record = folder.path / "run/web.pid"
    record.parent.mkdir()
    processes.record(record, bystander.pid)
    pid, started, *rest = record.read_text().split()
    record.write_text(" ".join([pid, str(int(started) - 1), *rest]))
    assert sandbox("down", "--dir", folder.path).returncode == 0
    assert bystander.poll() is None


def test_down_in_a_copy_of_the_folder_spares_the_original(folder, bystander, tmp_path):
    (folder.path / "run").mkdir()
    processes.record(folder.path / "run/web.pid", bystander.pid)
    assert sandbox("down", "--dir", shutil.copytree(folder.path, tmp_path / "copy")).returncode == 0
    assert bystander.poll() is None
    assert sandbox("down", "--dir", folder.path).returncode == 0
    assert bystander.poll() is not None


def test_a_short_link_that_leads_elsewhere_is_neither_used_nor_removed(folder, tmp_path):
    folder.root.symlink_to(tmp_path)
    try:
        assert f"{folder.root} is in the way" in refusal(sandbox("up", "--detach", "--dir", folder.path))
        assert folder.root.readlink() == tmp_path
    finally:
        folder.root.unlink()
