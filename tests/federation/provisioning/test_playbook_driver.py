"""The driver's refusals and events, with no host to deploy onto."""

import dataclasses
import socket
import stat

import pytest

from federation.provisioning import keys
from federation.provisioning.choices import FILE, Choices, read_choices
from federation.provisioning.events import Event, Listener
from federation.provisioning.inventory import Host, Inventory, Role
from federation.provisioning.running import DeployError, run

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEiWXq9lbiANLz0cIF3GF3wSbtCkEQMjB0xi/vfRWOY5"
ARMOURED = "-----BEGIN PGP PUBLIC KEY BLOCK-----\n"


@pytest.fixture
def inventory():
    """Its one host is a port that the test holds, and where nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = {"address": "127.0.0.1", "ssh_port": closed.getsockname()[1], "host_key": f"{KEY} root@n1"}
        host = Host(name="n1", roles=frozenset(Role), cpus=1, memory_mb=100, **place)
        yield Inventory(cluster="quay", hosts=(host,))


def deploy(inventory, folder, on_event=lambda event: None, ssh_key=None):
    return run(
        inventory, folder=folder, ssh_key=ssh_key, serving_user="serving", plan=False, on_event=on_event
    )


def test_a_host_that_is_down_fails_the_run_and_the_secrets_stay_for_the_next(inventory, tmp_path):
    events, folder = [], tmp_path / "quay"

    def note(event):
        events.append(event)
        with pytest.raises(DeployError, match="Another deployment"):
            deploy(inventory, folder)

    result = deploy(inventory, folder, note)
    assert (result.ok, result.changed, result.access["ssh_host_key"]) == (False, 0, KEY)
    assert [(e.host, e.outcome, "refused" in e.detail) for e in events] == [("n1", "unreachable", True)]
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    before = {path: path.read_bytes() for path in folder.iterdir()}
    keys.make_secrets(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_what_cannot_work_is_refused_before_any_host_is_touched(inventory, tmp_path):
    with pytest.raises(DeployError, match="missing can't be read"):
        deploy(inventory, tmp_path, ssh_key=tmp_path / "missing")
    with pytest.raises(DeployError, match="moorage kubernetes guard"):
        deploy(dataclasses.replace(inventory, kubernetes=True), tmp_path)
    keyless = dataclasses.replace(inventory.hosts[0], host_key="")
    with pytest.raises(DeployError, match="No SSH server answers on n1"):
        deploy(dataclasses.replace(inventory, hosts=(keyless,)), tmp_path)


def test_a_failure_is_told_briefly_and_without_the_password():
    events = []
    listener = Listener(events.append, {"cloud1"}, "s3cret")
    failed = {"msg": "non-zero return code", "stderr": "x" * 9000 + "\nnear 's3cret'"}
    for kind, host, result in [
        ("failed", "n1", {"results": [{"changed": True}, failed | {"failed": True}]}),
        ("unreachable", "cloud1", {"msg": "off"}),
    ]:
        listener({"event": f"runner_on_{kind}", "event_data": {"host": host, "task": "Try", "res": result}})
    assert events[0].detail.endswith("x near '***'")
    assert len(events[0].detail) == 1500
    assert events[1] == Event("cloud1", "Try", "skipped", "off")
    assert listener.failures == 1


def test_choices_are_read_with_their_repositories_keys(tmp_path):
    assert read_choices(tmp_path / FILE) == Choices()
    (tmp_path / "site.asc").write_text(ARMOURED)
    (tmp_path / FILE).write_text(
        "uids: 70000-79999\nrepositories: [{name: site, url: 'file:///srv', key: site.asc}]"
    )
    choices = read_choices(tmp_path / FILE)
    assert (choices.uids, choices.repositories[0].key) == ((70000, 79999), ARMOURED)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("- a list", "write keys and values"),
        ("package: {}", "unknown key 'package'"),
        ("uids: 5-900", "such as 200000-299999"),
        ("gids: 60000-70000", "leave out 64030-64033"),
        ("slurm_packages: mine", "distribution or schedmd"),
        ("fabric_mtu: large", "fabric_mtu has the wrong type"),
        ("packages: {cuda: []}", "no group 'cuda'"),
        ("packages: {extra: [--force]}", "packages' names"),
        ("packages: {extra: htop}", "must be a list"),
        ("repositories: [{name: a, url: 'file:///srv'}]", "its signing key"),
        ("repositories: [{name: a, url: 'file:///srv', key: gone.asc}]", "No such file"),
        ("repositories: [{name: a, url: 'file:///srv', key: choices.yaml}]", "no armoured key"),
        ("uids: [", "expected"),
    ],
)
def test_a_wrong_choice_is_named_with_its_file(tmp_path, text, complaint):
    (tmp_path / FILE).write_text(text)
    with pytest.raises(DeployError, match=complaint) as refusal:
        read_choices(tmp_path / FILE)
    assert str(refusal.value).startswith(str(tmp_path / FILE))
