import os
import socket
import sys

import pytest
from click.testing import CliRunner

from inference.counters import redis
from portal.cli.main import main
from portal.operations import pulse
from portal.operations.liveness import ALIVE_FILE, NOTIFY_SOCKET, STALLED_SECONDS, Signs, Stall
from tests.support import stack


def alive(path):
    done = CliRunner(env={ALIVE_FILE: path and str(path)}).invoke(main, ["doctor", "--alive"])
    return done.exit_code, done.stderr


def test_a_process_is_alive_while_it_gives_signs(tmp_path, monkeypatch):
    path = tmp_path / "alive"
    assert "has not started" in alive(path)[1]
    monkeypatch.setenv(ALIVE_FILE, str(path))
    Signs().give()
    assert alive(path) == (0, "")
    os.utime(path, (0, 0))
    code, message = alive(path)
    assert (code, "Restart it" in message) == (1, True)
    assert f"Set {ALIVE_FILE}" in alive(None)[1]


def test_systemds_watchdog_is_fed_and_no_child_can_feed_it(monkeypatch):
    with stack.open_folder() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "notify"))
        systemd.settimeout(30)
        monkeypatch.setenv(NOTIFY_SOCKET, str(folder / "notify"))
        Signs().give()
        assert (systemd.recv(100), NOTIFY_SOCKET in os.environ) == (b"WATCHDOG=1", False)


def test_only_waiting_work_with_no_progress_is_a_stall():
    now, waits = 0, False
    stall = Stall(lambda: waits, lambda: now)
    now += 2 * STALLED_SECONDS
    assert not stall.lasts()
    now, waits = now + STALLED_SECONDS, True
    assert not stall.lasts()
    stall.progress()
    now += STALLED_SECONDS
    assert not stall.lasts()
    now += 1
    assert stall.lasts()


def test_a_redis_that_is_away_stalls_nobody(world, settings, tmp_path):
    redis().lpush("site.hq", "message")
    assert (pulse.messages_wait("site.hq"), pulse.messages_wait("control")) == (True, False)
    assert pulse.nobody_beats()
    settings.REDIS_URL = f"unix://{tmp_path}/none"
    assert (pulse.messages_wait("site.hq"), pulse.nobody_beats()) == (False, False)


def test_a_stalled_process_logs_its_threads_and_exits(monkeypatch, caplog):
    monkeypatch.setattr(os, "_exit", sys.exit)
    times = iter([0, STALLED_SECONDS + 1])
    with pytest.raises(SystemExit, match="1"):
        pulse._end_if(Stall(lambda: True, lambda: next(times)))
    assert "test_a_stalled_process_logs_its_threads_and_exits" in caplog.text
