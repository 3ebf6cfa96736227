"""An installation as deploy/ describes it: real Traefik with TLS, and two of each process.

Settings come from deploy/configure, and command lines from the systemd units. Only ports and paths differ.
"""

import os
import re
import shlex
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from websockets.sync.client import connect

from portal.sandbox.application import Process
from portal.sandbox.ports import HOST
from portal.sandbox.service import Service, together
from tests.support import conda, stack
from tests.support.stores import DEPLOY, Databases, Redises
from tests.support.waiting import PATIENCE_SECONDS, until

DOMAIN, HUB_DOMAIN = "gpus.localhost", "notebooks.localhost"


def certify(stem, *names):
    """Writes STEM.crt, which signs itself, and STEM.key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={names[0]}")
    known_as = [x509.IPAddress(ip_address(name)) if name == HOST else x509.DNSName(name) for name in names]
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=90))
        .add_extension(x509.SubjectAlternativeName(known_as), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    stem.with_name(f"{stem.name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    stem.with_name(f"{stem.name}.crt").write_bytes(signed.public_bytes(pem))


def configure(folder, *arguments):
    environment = {"PATH": os.defpath, "MOORAGE_CONFIG": str(folder)}
    return subprocess.run([DEPLOY / "configure", *arguments], env=environment, capture_output=True, text=True)


def variables(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if line and line[0] != "#")


def unit_command(unit, instance=""):
    """What follows `moorage` in a unit's ExecStart."""
    line = re.search(r"(?m)^ExecStart=\S+ (.*)", (DEPLOY / f"systemd/moorage-{unit}.service").read_text())[1]
    return shlex.split(line.replace("${LISTEN}", HOST).replace("%i", str(instance)))


class Traefik(Service):
    """It listens on `port` with TLS, and on the next without. `config` is what deploy/configure wrote."""

    def __init__(self, root, config, port, settings):
        super().__init__(root, "traefik", [port, port + 1])
        self.config, self.port = config, port
        self.settings = variables(config / "proxy.env") | settings
        self.file = config / "traefik/traefik.yaml"
        static = yaml.safe_load(self.file.read_text())
        static["entryPoints"]["secure"]["address"] = f"{HOST}:{port}"
        static["entryPoints"]["plain"]["address"] = f"{HOST}:{port + 1}"
        static["providers"]["file"]["directory"] = str(config / "traefik/dynamic")
        # No authority is asked: the address is Traefik's own plain port.
        nowhere = {"storage": str(root / "acme.json"), "caServer": f"https://{HOST}:{port + 1}/"}
        static["certificatesResolvers"]["acme"]["acme"] |= nowhere
        self.file.write_text(yaml.safe_dump(static))
        certify(config / "certs/moorage", DOMAIN, f"*.{DOMAIN}")
        certify(config / "certs/hub", HUB_DOMAIN, f"*.{HUB_DOMAIN}")

    def launch(self):
        program = conda.fetched("traefik-3.7", ["traefik 3.7.*"], ["traefik"]) / "traefik"
        self.spawn([program, f"--configFile={self.file}"], env=self.settings)

    def is_ready(self):
        """It listens before it has read its routes."""
        with suppress(httpx.TransportError), self.client() as http:
            return http.get("/readyz").status_code != 404
        return False

    def trust(self):
        return ssl.create_default_context(
            cadata="".join(path.read_text() for path in self.config.glob("certs/*.crt"))
        )

    def client(self, host=DOMAIN, token="", **options):
        """Checks the certificate for that host, and needs no DNS."""

        def name_the_host(request):
            request.extensions["sni_hostname"] = host

        headers = {"host": f"{host}:{self.port}"} | ({"authorization": f"Bearer {token}"} if token else {})
        usual = {
            "verify": self.trust(),
            "timeout": PATIENCE_SECONDS,
            "event_hooks": {"request": [name_the_host]},
        }
        return httpx.Client(
            base_url=f"https://{HOST}:{self.port}", headers=headers, trust_env=False, **usual | options
        )

    def socket(self, host, path, cookies):
        return connect(
            f"wss://{host}:{self.port}{path}",
            sock=socket.create_connection((HOST, self.port)),
            ssl=self.trust(),
            origin=f"https://{host}:{self.port}",
            additional_headers={"cookie": "; ".join(f"{name}={value}" for name, value in cookies.items())},
            open_timeout=PATIENCE_SECONDS,
            proxy=None,
        )


def status(process, path="/readyz"):
    """Of a web or a gateway, asked directly. None if nothing answers."""
    with suppress(httpx.TransportError):
        return httpx.get(f"http://{HOST}:{process.ports[0]}{path}", trust_env=False, verify=False).status_code
    return None


class Production:
    """Each part is a Service, with `start()` and `stop(kill=True)`. `sites` watches the folder `secrets`.

    `installation` starts the stores. Fill the database, by `migrate` or `databases.load`, and `start`.
    """

    def __init__(self, root, settings):
        self.root, config, port = root, root / "config", stack.free_ports(7)
        configure(config, "systemd", DOMAIN, HUB_DOMAIN).check_returncode()
        self.databases, self.redises, self.secrets = Databases(root), Redises(root), config / "secrets"
        self.settings = variables(config / "moorage.env") | {
            "MOORAGE_URL_BASE": f"https://{DOMAIN}:{port}",
            "MOORAGE_DATABASE_URL": self.databases.url,
            "MOORAGE_REDIS_URL": self.redises.url,
            "MOORAGE_EXPORTS_DIR": str(root / "exports"),
            "MOORAGE_EMAIL_URL": f"filemail:///{root}/mail",
            **settings,
        }
        self.webs = [self._process("web@", port + n, [port + n]) for n in (2, 3)]
        self.gateways = [self._process("gateway@", port + n, [port + n]) for n in (4, 5)]
        self.workers = [self._process("worker@", n) for n in (1, 2)]
        self.beats = [self._process("beat@", n) for n in (1, 2)]
        self.sites = self._process("sites", MOORAGE_SECRETS_DIR=str(self.secrets))
        self.hub_port = port + 6  # nothing is started there
        places = {"MOORAGE_WEBS": self.webs, "MOORAGE_GATEWAYS": self.gateways}
        behind = {name: ",".join(f"{HOST}:{p.ports[0]}" for p in pair) for name, pair in places.items()}
        self.traefik = Traefik(root, config, port, behind | {"MOORAGE_HUB": f"{HOST}:{self.hub_port}"})
        self.parts = [self.traefik, *self.webs, *self.gateways, *self.workers, *self.beats, self.sites]

    def _process(self, unit, instance="", ports=(), **settings):
        command = ["portal.cli", *unit_command(unit, instance)]
        return Process(self.root, f"{unit}{instance}", command, self.settings | settings, ports)

    def migrate(self):
        once = Process(self.root, "migrate", ["portal.cli", "manage", "migrate", "--noinput"], self.settings)
        once.run(once.command)

    def start(self):
        """Also brings back whichever parts were stopped."""
        together(part.start for part in self.parts)
        servers = [*self.webs, *self.gateways]
        until(lambda: all(status(server) == 200 for server in servers), "readiness", explain=self.logs)
        with self.traefik.client() as http:
            until(
                lambda: (http.get("/readyz").status_code, http.get("/v1/models").status_code) == (200, 401),
                "Traefik to see it",
                explain=self.logs,
            )

    def logs(self):
        return "".join(f"\n== {p.name}\n{p.log.read_text()[-1500:]}" for p in self.parts if p.log.exists())


@contextmanager
def installation(**settings):
    with stack.open_folder() as root, ExitStack() as cleanup:
        site = Production(root, settings)
        cleanup.callback(site.databases.stop)
        cleanup.callback(site.redises.stop)
        for part in site.parts:
            cleanup.callback(part.stop, kill=True)
        together([site.databases.start, site.redises.start])
        yield site
