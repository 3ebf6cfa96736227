"""The files in deploy/, read by the programs that they are for. No container or unit is started."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from portal.cli.servers import serve
from portal.sandbox.fleet import PORT_COUNT
from portal.sandbox.folder import DEFAULT_PORT
from tests.support import conda
from tests.support.production import configure, unit_command, variables
from tests.support.stores import DEPLOY


@pytest.fixture
def config(tmp_path):
    configure(tmp_path / "config", "compose", "gpus.example", "notebooks.example").check_returncode()
    return tmp_path / "config"


def services(file, config):
    program = conda.fetched("docker-compose-5", ["docker-compose 5.*"], ["docker-compose"]) / "docker-compose"
    command = [program, "-f", DEPLOY / file, "--profile", "*", "config", "--format", "json"]
    environment = {"PATH": os.defpath, "HOME": str(config), "MOORAGE_CONFIG": str(config)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def options(words):
    """As Moorage's own parser reads them."""
    assert words[0] == "serve"
    return serve.commands[words[1]].make_context(words[1], words[2:]).params


def test_new_settings_are_private_and_never_replace_old_ones(config):
    before = variables(config / "moorage.env")
    again = configure(config, "compose", "gpus.example")
    assert (again.returncode, "is there already" in again.stderr) == (1, True)
    assert variables(config / "moorage.env") == before
    assert len(before["MOORAGE_SECRET_KEY"]) == 64
    assert {path.name for path in config.iterdir() if path.stat().st_mode & 0o077} == {"traefik"}


@pytest.mark.parametrize(
    "arguments",
    [[], ["helm", "a.example"], ["compose", "https://a.example"], ["systemd", "a.example", "hub.a.example"]],
)
def test_bad_arguments_write_nothing(tmp_path, arguments):
    done = configure(tmp_path / "config", *arguments)
    assert (done.returncode, done.stderr[:10], list(tmp_path.iterdir())) == (1, "configure:", [])


def test_compose_doubles_each_process_and_gives_traefik_their_addresses(config):
    found = services("compose.yaml", config)
    ours = {name: s["command"] for name, s in found.items() if (s["command"] or [""])[0] == "serve"}
    kinds = sorted(words[1] for words in ours.values())
    assert kinds == sorted(["web", "gateway", "worker", "beat"] * 2 + ["sites", "hub"])
    proxy = found["traefik"]["environment"]
    for kind, setting in (("web", "MOORAGE_WEBS"), ("gateway", "MOORAGE_GATEWAYS"), ("hub", "MOORAGE_HUB")):
        places = [f"{name}:{options(words)['port']}" for name, words in ours.items() if words[1] == kind]
        assert proxy[setting] == ",".join(places)
    for name in ("web-1", "gateway-1"):
        given = options(ours[name])
        assert found[name]["stop_grace_period"] == "5m30s"
        assert 0 < given["notice"] < given["notice"] + given["drain"] < 330
        assert f":{given['port']}/readyz" in found[name]["healthcheck"]["test"][-1]
    trusted = found["web-1"]["environment"]["FORWARDED_ALLOW_IPS"]
    assert trusted == found["traefik"]["networks"]["front"]["ipv4_address"]
    assert [name for name, service in found.items() if service.get("ports")] == ["traefik"]
    for name in ("worker-1", "cli"):  # all else in them is read-only
        assert found[name]["environment"]["MOORAGE_EXPORTS_DIR"] in [
            v["target"] for v in found[name]["volumes"]
        ]


def test_compose_gives_each_secret_only_to_those_who_need_it(config):
    (config / "gateway.env").write_text("MOORAGE_ENGINE_KEY_OURS=key\n")
    found = services("compose.yaml", config)

    def having(setting):
        return {name for name, service in found.items() if setting in service["environment"]}

    def mounting(path):
        return {
            name
            for name, service in found.items()
            if any(path.is_relative_to(volume["source"]) for volume in service.get("volumes", []))
        }

    assert having("MOORAGE_SECRETS_DIR") == mounting(config / "secrets") == {"sites"}
    assert mounting(config / "certs") == {"traefik"}
    assert having("MOORAGE_ENGINE_KEY_OURS") == {"gateway-1", "gateway-2"}
    assert having("POSTGRES_PASSWORD") == {"postgres"}
    assert not {"hub", "traefik"} & (having("MOORAGE_DATABASE_URL") | having("MOORAGE_SECRET_KEY"))
    assert not any("stores" in found[name]["networks"] for name in ("hub", "traefik"))


def test_the_sandboxs_container_publishes_the_ports_that_it_prints(config):
    sandbox = services("compose.sandbox.yaml", config)["sandbox"]
    hub = DEFAULT_PORT + PORT_COUNT - 3
    wanted = [str(port) for port in (DEFAULT_PORT, DEFAULT_PORT + 1, hub, hub + 1)]
    assert sandbox["environment"]["MOORAGE_PUBLISHED_PORTS"].split() == wanted
    assert [(p["host_ip"], p["published"]) for p in sandbox["ports"]] == [("127.0.0.1", p) for p in wanted]


def test_an_image_gets_all_that_the_wheel_is_made_of():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())
    let_in = set(re.findall(r"(?m)^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text()))
    assert set(project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]) <= let_in
    assert all((DEPLOY.parent / name).exists() for name in let_in)
    extras = ",".join(re.findall(r"'\.\[(.*)\]'", (DEPLOY / "Dockerfile").read_text())).split(",")
    assert set(extras) == project["project"]["optional-dependencies"].keys() - {"dev"}


def test_the_units_run_commands_that_exist_and_only_site_workers_get_secrets(tmp_path):
    configure(tmp_path, "systemd", "gpus.example").check_returncode()
    wanted = re.findall(r"moorage-(\w+@?)(\w*)\.service", (DEPLOY / "systemd/moorage.target").read_text())
    given = [(unit, options(unit_command(unit, instance))) for unit, instance in wanted if unit != "proxy"]
    for unit, setting in (("web@", "MOORAGE_WEBS"), ("gateway@", "MOORAGE_GATEWAYS")):
        places = [f"{each['host']}:{each['port']}" for name, each in given if name == unit]
        assert variables(tmp_path / "proxy.env")[setting] == ",".join(places)
    assert options(unit_command("hub"))["port"] == 8002
    users = re.findall(r"(?m)^u (\S+)", (DEPLOY / "systemd/moorage.sysusers").read_text())
    for path in (DEPLOY / "systemd").glob("*.service"):
        text, holds_secrets = path.read_text(), path.name == "moorage-sites.service"
        user = re.search(r"(?m)^User=(.*)", text)[1]
        assert user in users
        assert (user == "moorage-site") == ("SECRETS_DIR" in text) == holds_secrets
        assert ("InaccessiblePaths=-/etc/moorage" in text) != holds_secrets


def test_the_installed_command_has_the_settings_and_finds_them_fit_for_production(config, tmp_path):
    script = (DEPLOY / "moorage").read_text().replace("/opt/moorage/bin", os.path.dirname(sys.executable))

    def run(folder, *arguments):
        environment = {"PATH": os.defpath, "MOORAGE_CONFIG": str(folder)}
        command = ["sh", "-c", script, "moorage", *arguments]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    done = run(config, "manage", "check", "--deploy", "--fail-level", "WARNING")
    assert (done.returncode, "no issues" in done.stdout) == (0, True), done.stderr
    assert "Usage:" in run(tmp_path / "none", "--help").stdout


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="This machine has no systemd.")
def test_systemd_finds_no_fault_in_the_units(tmp_path):
    units = shutil.copytree(DEPLOY / "systemd", tmp_path / "units")
    for path in units.glob("*.service"):
        # It insists that each program is installed.
        path.write_text(re.sub(r"(?m)^ExecStart=\S+", f"ExecStart={sys.executable}", path.read_text()))
    names = [str(path).replace("@.", "@1.") for path in (*units.glob("*.service"), units / "moorage.target")]
    done = subprocess.run(["systemd-analyze", "verify", *names], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "moorage" in line]) == (0, [])
