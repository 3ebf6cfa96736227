"""The deployment's role for live moves, run by Ansible against a guest that has CRIU."""

import json
import re
import shlex
import subprocess

import pytest

from federation.provisioning import keys, live, running, variables
from tests.support.guests import needs_guests, running_guests

pytestmark = [pytest.mark.slow, needs_guests, pytest.mark.timeout(900)]

PROBE = f"sudo -n {live.HELPER} probe"


def test_the_deployment_lets_moorages_users_make_live_moves_and_takes_that_away(tmp_path):
    (folder := tmp_path / "lab").mkdir()
    play = {"hosts": "all", "gather_facts": False, "roles": [str(running.PROJECT / "roles/live")]}
    (tmp_path / "site.yml").write_text(json.dumps([play]))

    def changes(*, allowed):
        keys.prepare_live_moves(folder)
        cluster = {"live": allowed, "live_files": variables.live_files(folder)}
        login = {
            "ansible_host": "127.0.0.1",
            "ansible_user": "root",
            "ansible_ssh_args": shlex.join(guest.ssh[1:-1]),
        }
        node = {
            **login,
            "cluster": cluster,
            "host": {"gpu_vendor": ""},
            "ansible_python_interpreter": "python3",
        }
        (tmp_path / "hosts.yaml").write_text(variables.dump({"all": {"hosts": {"node": node}}}))
        command = ["ansible-playbook", "-i", tmp_path / "hosts.yaml", tmp_path / "site.yml"]
        options = {"env": running.environment(tmp_path), "stdin": subprocess.DEVNULL, "text": True}
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return int(re.search(r"changed=(\d+)", done.stdout)[1])

    with running_guests(1, memory_mb=1024) as (guest,):
        guest.run("groupadd -U ada moorage-users; mkdir /etc/moorage")  # earlier roles make these
        assert (changes(allowed=True), changes(allowed=True)) == (3, 0)
        found = json.loads(guest.run(PROBE, user="ada"))
        assert (found["why_not"], found["criu"]) == ("", "4.1.1")
        assert "password" in guest.run(f"{PROBE} 2>&1", user="bob", check=False)
        changes(allowed=False)
        assert not guest.run(f"ls {live.HELPER} {live.KEY} /etc/sudoers.d/moorage-live", check=False)
