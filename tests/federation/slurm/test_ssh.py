import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from federation.slurm.access import Access
from federation.slurm.errors import Unreachable
from federation.slurm.ssh import SshShell, close_connections
from tests.support import stack
from tests.support.sshd import new_key
from tests.support.waiting import until

PLACES = {"partitions_file": "/nowhere", "work_root": "/nowhere"}


@pytest.fixture
def run(sshd):
    def run(*argv, stdin="", timeout=30, **access):
        return SshShell(Access(**PLACES | sshd.access | access)).run(argv, stdin=stdin, timeout=timeout)

    return run


def test_arguments_and_input_arrive_as_they_are_and_the_logins_chatter_does_not(run):
    words = ["a b", "$(id)", "`id`", "'", '"', "\\", "*", "two\nlines", "; exit 9", "", "é", "~"]
    assert run("printf", r"%s\0", *words).output.split("\0")[:-1] == words
    reply = run("sh", "-c", "cat; echo oops >&2; exit 3", stdin="~.\n\0" * 50_000)
    assert (reply.status, reply.output == "~.\n\0" * 50_000, reply.errors) == (3, True, "oops\n")


def test_a_command_sees_none_of_the_site_workers_environment(run):
    assert {line.partition("=")[0] for line in run("env").output.split()} == {
        "PATH",
        "LC_ALL",
        "TZ",
        "SLURM_TIME_FORMAT",
    }


def test_one_connection_is_reused_and_is_made_again_when_it_drops(run, sshd):
    close_connections()
    before = sshd.logins()
    run("true")
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: run("echo", str(n)).output, range(24))) == [
            f"{n}\n" for n in range(24)
        ]
    assert sshd.logins() == before + 1
    close_connections()
    assert (run("true").status, sshd.logins()) == (0, before + 2)


def test_a_host_with_another_key_is_refused_even_while_a_connection_is_open(run, sshd, tmp_path):
    run("true")
    with pytest.raises(Unreachable, match="is not the ssh_host_key"):
        run("touch", str(tmp_path / "ran"), ssh_host_key=new_key(tmp_path / "other"))
    assert not (tmp_path / "ran").exists()


def test_a_failure_to_connect_or_to_start_says_which(run, tmp_path):
    new_key(tmp_path / "stranger")
    with pytest.raises(Unreachable, match="Permission denied"):
        run("true", ssh_key=str(tmp_path / "stranger"))
    with pytest.raises(Unreachable, match="Connection refused"):
        run("true", ssh_port=stack.free_ports())
    with pytest.raises(Unreachable, match="no-such-program is not on the PATH"):
        run("no-such-program")


def test_a_command_that_takes_too_long_is_stopped_at_the_far_end(run, tmp_path):
    run("true")
    with pytest.raises(Unreachable, match="gave no answer"):
        run("sh", "-c", f"echo $$ > {tmp_path}/pid; exec sleep 600", timeout=2)
    until(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())), "the command to end")


@pytest.mark.parametrize("host_key", ["", "yes", "ssh-ed25519 AAAA\n* ssh-ed25519 BBBB"])
def test_there_is_no_way_to_connect_without_exactly_one_pinned_key(host_key):
    with pytest.raises(ValueError, match="needs ssh_host_key"):
        Access.from_json(
            json.dumps(PLACES | {"ssh_host": "h", "ssh_key": os.devnull, "ssh_host_key": host_key})
        )


def test_a_keys_path_may_hold_what_ssh_would_expand(run, sshd, tmp_path):
    key = shutil.copy(sshd.access["ssh_key"], tmp_path / "100% ${HOME} key")
    assert run("echo", "in", ssh_key=str(key)).output == "in\n"
