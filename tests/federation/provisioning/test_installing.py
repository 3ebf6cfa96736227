"""`moorage cluster install`, through the Redfish driver. The BMCs are emulators."""

import getpass
import json
import ssl
import subprocess
from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest
from click.testing import CliRunner

from federation.provisioning import deployed
from federation.provisioning.inventory import Host, Inventory, Role
from federation.provisioning.keys import write_pins
from federation.provisioning.metal import Settings, booting, with_seeded_keys
from federation.provisioning.metal.discs import Disc
from federation.provisioning.metal.media import Media
from federation.provisioning.metal.records import Record, Stage, locked
from portal.cli.main import main
from tests.support import bmc as bmcs
from tests.support.metal import ROCKY, UBUNTU, Machine, installer_iso
from tests.support.sshd import new_key, running_sshd


class Quick(bmcs.FakeBmc):
    def __init__(self):
        super().__init__()
        self.tree[bmcs.SYSTEM]["Boot"] |= {"BootSourceOverrideEnabled": "Disabled"}
        self.device = ""

    def change(self, path, body):
        self.device = body.get("Boot", {}).get("BootSourceOverrideTarget", self.device)
        super().change(path, body)

    def state(self):
        return self.tree[bmcs.SYSTEM]["PowerState"] == "On", self.device, self.tree[bmcs.DRIVE].get("Image")

    def power_off(self):
        self.tree[bmcs.SYSTEM]["PowerState"] = "Off"


class Sushy:
    def __init__(self, url):
        self.url, self.client = url, httpx.Client(base_url=url, trust_env=False, timeout=30)
        self.system = self.client.get("/redfish/v1/Systems").json()["Members"][0]["@odata.id"]

    def state(self):
        system, drive = (self.client.get(self.system + end).json() for end in ("", "/VirtualMedia/Cd"))
        return system["PowerState"] == "On", system["Boot"]["BootSourceOverrideTarget"], drive["Image"]

    def power_off(self):
        self.client.post(f"{self.system}/Actions/ComputerSystem.Reset", json={"ResetType": "ForceOff"})


class Site(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.machines = folder, []
        self.image = installer_iso(folder, UBUNTU)
        new_key(folder / "operator")

    def add(self, bmc=None):
        if not bmc:
            (bmc := self.enter_context(Quick())).power_off()
        self.machines.append(machine := self.enter_context(Machine(bmc, self.folder)))
        return machine

    def install(self, *words, fails=False, image=True, password=bmcs.PASSWORD, typed=None):
        rows = [
            f"x,n{n},127.0.0.1,{m.port},{m.bmc.url},/dev/sda,1,1000\n" for n, m in enumerate(self.machines, 1)
        ]
        (self.folder / "a.csv").write_text(
            "cluster,node,address,ssh_port,bmc,disk,cpus,memory_mb\n" + "".join(rows)
        )
        words = [
            self.folder / "a.csv",
            "--secrets-dir",
            self.folder,
            "--ssh-key",
            self.folder / "operator",
            *words,
        ]
        words += ["--bmc-insecure", "--json", "--media-port", "0", *(["--image", self.image] * image)]
        runner = CliRunner(env={"BMC_USER": bmcs.USER, "BMC_PASSWORD": password})
        done = runner.invoke(main, ["cluster", "install", *map(str, words)], typed, catch_exceptions=False)
        assert bool(done.exit_code) == fails, done.output
        self.said = done.stderr
        return done.stderr if fails else [row["host_key"] for row in json.loads(done.stdout)]

    def opens(self, machine, host_key):
        (self.folder / "known").write_text(f"[127.0.0.1]:{machine.port} {host_key}\n")
        options = [
            f"-oUserKnownHostsFile={self.folder}/known",
            "-oStrictHostKeyChecking=yes",
            "-oBatchMode=yes",
        ]
        login = ["-i", self.folder / "operator", "-p", str(machine.port), f"{getpass.getuser()}@127.0.0.1"]
        return not subprocess.run(
            ["ssh", "-F", "/dev/null", *options, *login, "true"], capture_output=True
        ).returncode


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(booting, "POLL_SECONDS", 0.1)
    with Site(tmp_path) as made:
        yield made


def test_a_machine_is_installed_through_sushys_emulator(site):
    machine = site.add(Sushy(site.enter_context(bmcs.sushy_emulator(site.folder))))
    (key,) = site.install("--wipe", "n1")
    assert site.opens(machine, key)
    assert (machine.installs, machine.disk["hostname"]) == (1, "n1")
    assert machine.bmc.state() == (True, "Hdd", "")


def test_each_host_gets_its_own_key_and_a_rerun_wipes_nothing(site):
    first, second = site.add(), site.add()
    second.bmc.tree[bmcs.SYSTEM]["PowerState"], second.was_on = "On", True
    keys = site.install("--wipe", "n[1-2]")
    assert [site.opens(first, keys[0]), site.opens(second, keys[1]), site.opens(first, keys[1])] == [
        True,
        True,
        False,
    ]
    assert (first.bmc.resets, second.bmc.resets) == (["On", "On"], ["ForceOff", "On", "On"])
    record = site.folder / "installs/x/n1.json"
    assert (record.stat().st_mode & 0o777, "PRIVATE" in record.read_text()) == (0o600, False)

    first.bmc.power_off()  # silence is no reason to wipe it
    asked = len(first.bmc.requests)
    assert site.install("--wipe", "n[1-2]") == keys
    assert len(first.bmc.requests) == asked

    again = site.install("--reinstall", "n1")
    assert (first.installs, second.installs, again[1]) == (2, 1, keys[1])
    assert again[0] != keys[0]


def test_nothing_is_asked_of_any_bmc_without_consent_for_every_host(site):
    machines = site.add(), site.add()
    assert "give --wipe 'n[1-2]'" in site.install(fails=True)
    assert "Nothing was changed" in site.install("--wipe", "n1", fails=True)
    assert site.install("--wipe", "n[1-2]", "--plan") == [None, None]
    assert "n2: Its disk /dev/sda is to be wiped, and installed by autoinstall." in site.said
    assert [machine.bmc.requests for machine in machines] == [[], []]


def test_a_terminal_gives_consent_by_typing_the_clusters_name(site, monkeypatch):
    machine = site.add()
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda stream: True, raising=False)
    assert "That is not its name." in site.install(typed="yes\n", fails=True)
    assert machine.bmc.requests == []
    site.install(typed="x\n")
    assert machine.installs == 1


def test_a_host_that_runs_a_system_is_left_alone_even_with_consent(site):
    machine = site.add()
    with running_sshd(port=machine.port):
        assert site.install("--wipe", "n1") == [None]
    assert "--reinstall n1" in site.said
    assert machine.bmc.requests == []


def test_a_deployed_host_that_is_off_is_not_taken_for_a_bare_one(site):
    machine = site.add()
    (folder := deployed.folder_of(site.folder, "x")).mkdir(parents=True)
    write_pins(folder, {"n1": "ssh-ed25519 AAAA"})
    assert site.install("--wipe", "n1") == [None]

    deployed.remember(folder, [Host(name="n1", roles=frozenset({Role.STORAGE}))])
    assert "n1 holds the shared files" in site.install("--reinstall", "n1", fails=True)
    assert machine.bmc.requests == []


def test_the_key_of_answers_that_were_only_written_is_pinned_once_its_host_shows_it(tmp_path, monkeypatch):
    records = [Record.fresh(tmp_path, name) for name in ("n1", "n2")]
    for record in records:
        record.reach(Stage.NEW)
    monkeypatch.setattr("federation.provisioning.keys.scan", lambda *_: records[0].public_key)
    inventory = with_seeded_keys(Inventory(cluster="x", hosts=(Host(name="n1"), Host(name="n2"))), tmp_path)
    assert [host.host_key for host in inventory.hosts] == [records[0].public_key, ""]


def test_an_installer_that_outlasts_the_wait_is_waited_for_and_not_started_again(site):
    machine = site.add()
    machine.stuck = True
    assert "n1: It is still installing." in site.install(
        "--wipe", "n1", "--install-minutes", "0.05", fails=True
    )
    machine.stuck = False
    (key,) = site.install()
    assert (machine.installs, site.opens(machine, key)) == (1, True)


def test_one_bad_bmc_holds_back_no_other_and_keeps_its_machine_running(site):
    good, bad = site.add(), site.add()
    bad.bmc.tree[bmcs.DRIVE]["MediaTypes"], bad.was_on = ["Floppy"], True
    bad.bmc.tree[bmcs.SYSTEM]["PowerState"] = "On"
    said = site.install("--wipe", "n[1-2]", fails=True)
    assert "1 of 2 hosts are not installed.\nn2: The BMC has no virtual CD or DVD drive." in said
    assert (good.installs, bad.bmc.resets) == (1, [])
    assert "give --wipe 'n2'" in site.install(fails=True)


def test_a_reinstallation_that_never_began_keeps_the_hosts_key(site):
    site.add()
    keys = site.install("--wipe", "n1")
    assert "refused the login" in site.install("--reinstall", "n1", password="wrong", fails=True)
    assert site.install() == keys


def test_a_bmc_that_never_fetches_the_image_is_left_with_an_empty_drive(site, monkeypatch):
    monkeypatch.setattr(booting, "FETCH_SECONDS", 0.3)
    machine = site.add()
    machine._boot = lambda device, image: None
    assert "never fetched the image" in site.install("--wipe", "n1", fails=True)
    assert not machine.bmc.state()[2]


def test_cloud_init_gets_a_seed_disc_and_no_installer_runs(site):
    machine = site.add()
    (key,) = site.install("--format", "cloud-init", "--wipe", "n1", image=False)
    assert (machine.installs, site.opens(machine, key), machine.bmc.state()) == (0, True, (True, "Hdd", None))


def test_mistakes_are_found_before_any_bmc_is_asked(site):
    machine = site.add()
    (site.folder / "other").mkdir()
    rocky = installer_iso(site.folder / "other", ROCKY)
    for words, said in {
        (): "Give --image",
        ("--image", site.folder / "operator.pub"): "no boot menu",
        ("--image", rocky, "--format", "preseed"): "reads kickstart, not preseed",
        ("--image", rocky, "--subnet", "127.0.0.0/8"): "its port's mac",
        ("--image", rocky, "--authorized-keys", site.folder / "operator"): "must be a public key",
        ("--image", rocky, "--reinstall", "n9"): "no such host",
        ("--image", rocky, "--disk", "sda; reboot"): "must be a device",
    }.items():
        assert said in site.install("--wipe", "n1", *words, image=False, fails=True)
    with locked(site.folder / "installs/x"):
        assert "Another installation" in site.install("--wipe", "n1", fails=True)
    assert machine.bmc.requests == []


def test_an_image_is_served_in_pieces_and_only_at_its_address(tmp_path):
    (tmp_path / "image").write_bytes(b"0123456789")
    bmcs.write_certificate(tmp_path / "pem")
    settings = Settings(folder=tmp_path, authorized_keys=(), media_host="localhost", media_port=0)
    trusting = ssl.create_default_context(cafile=tmp_path / "pem")
    with (
        Media(replace(settings, media_certificate=tmp_path / "pem"), "") as media,
        httpx.Client(base_url=media.origin, verify=trusting, trust_env=False) as client,
    ):
        media.discs["/secret/a.iso"] = Disc(tmp_path / "image", {3: b"abc"})

        def get(span):
            reply = client.get("/secret/a.iso", headers={"Range": f"bytes={span}"})
            return reply.status_code, reply.content, reply.headers.get("Content-Range")

        assert (client.head("/secret/a.iso").headers["Content-Length"], media.fetched) == ("10", set())
        assert client.get("/secret/a.iso").content == b"012abc6789"
        assert get("4-6") == (206, b"bc6", "bytes 4-6/10")
        assert get("0-0") == (206, b"0", "bytes 0-0/10")
        assert get("8-") == get("-2") == get("8-99") == (206, b"89", "bytes 8-9/10")
        assert get("10-") == (416, b"", "bytes */10")
        assert {client.get(path).status_code for path in ("/", "/secret/", "/a.iso")} == {404}
