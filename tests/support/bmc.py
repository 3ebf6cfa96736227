"""BMCs for tests: a recorded or made-up tree over HTTP, and other people's emulators."""

import base64
import hashlib
import json
import secrets
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from federation.hardware.access import Access, Address, Login
from federation.hardware.drivers import open_bmc

USER, PASSWORD = "admin", "s3cret-pa55"
ROOT = "/redfish/v1"
SYSTEM, CHASSIS, MANAGER = f"{ROOT}/Systems/1", f"{ROOT}/Chassis/1", f"{ROOT}/Managers/1"
SESSIONS, LOG = f"{ROOT}/SessionService/Sessions", f"{SYSTEM}/LogServices/Sel/Entries"
RESET, DRIVE = f"{SYSTEM}/Actions/ComputerSystem.Reset", f"{MANAGER}/VirtualMedia/CD"
POWER, THERMAL, EVENTS = f"{CHASSIS}/Power", f"{CHASSIS}/Thermal", f"{ROOT}/EventService/SSE"
RECORDINGS = Path(__file__).parents[3] / "shared/data/redfish"


def to(path):
    return {"@odata.id": path}


def listing(*paths):
    return {"Name": "Collection", "Members": [to(path) for path in paths]}


def status(health="OK"):
    return {"State": "Enabled", "Health": health}


def entry(number, message="Something happened", severity="OK", created="2024-05-01T10:00:00+02:00"):
    return {"Id": str(number), "Message": message, "Severity": severity, "Created": created}


def small_tree():
    return {
        ROOT: {"Systems": to(f"{ROOT}/Systems"), "Links": {"Sessions": to(SESSIONS)}},
        f"{ROOT}/Systems": listing(SYSTEM),
        SYSTEM: {
            "Id": "1",
            "Model": "Box 9",
            "BiosVersion": "2.1",
            "PowerState": "On",
            "Status": status(),
            "Boot": {"BootSourceOverrideTarget@Redfish.AllowableValues": ["Pxe", "Cd", "Hdd"]},
            "Actions": {"#ComputerSystem.Reset": {"target": RESET}},
            "LogServices": to(f"{SYSTEM}/LogServices"),
            "Links": {"Chassis": [to(CHASSIS)], "ManagedBy": [to(MANAGER)]},
        },
        f"{SYSTEM}/LogServices": listing(f"{SYSTEM}/LogServices/Sel"),
        f"{SYSTEM}/LogServices/Sel": {"Entries": to(LOG)},
        LOG: {"Members": [entry(1)]},
        CHASSIS: {"Status": status(), "Power": to(POWER), "Thermal": to(THERMAL)},
        POWER: {"PowerControl": [{"PowerConsumedWatts": 900, "PowerLimit": {"LimitInWatts": None}}]},
        THERMAL: {
            "Temperatures": [{"Name": "Inlet", "ReadingCelsius": 23, "Status": status()}],
            "Fans": [{"Name": "Fan 1", "Reading": 5000, "Status": status()}],
        },
        MANAGER: {"FirmwareVersion": "7.0", "VirtualMedia": to(f"{MANAGER}/VirtualMedia")},
        f"{MANAGER}/VirtualMedia": listing(DRIVE),
        DRIVE: {
            "Id": "CD",
            "Name": "CD",
            "MediaTypes": ["CD"],
            "Inserted": False,
            "Actions": {
                "#VirtualMedia.InsertMedia": {"target": f"{DRIVE}/Insert"},
                "#VirtualMedia.EjectMedia": {"target": f"{DRIVE}/Eject"},
            },
        },
    }


def recorded_tree(name):
    folder = next(RECORDINGS.glob(f"*/{name}"))
    files = folder.rglob("index.json")
    return {f"/{file.parent.relative_to(folder)}": json.loads(file.read_text()) for file in files}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def answer(self, code, body=b"", headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def serve(self):
        bmc, path = self.server, self.path.rstrip("/")
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        bmc.requests.append((self.command, path))
        if quirk := bmc.quirks.get((self.command, path)) or bmc.quirks.get("all"):
            return quirk(self)
        return self.behave()

    def behave(self):
        bmc, path = self.server, self.path.rstrip("/")
        basic = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        token = self.headers.get("X-Auth-Token")
        if (self.command, path) == ("POST", SESSIONS):
            if self.body != {"UserName": USER, "Password": PASSWORD}:
                return self.answer(401)
            bmc.sessions.add(token := secrets.token_hex())
            return self.answer(201, {}, {"X-Auth-Token": token, "Location": f"{bmc.url}{SESSIONS}/1"})
        if path != ROOT and token not in bmc.sessions and self.headers.get("Authorization") != basic:
            return self.answer(401)
        if self.command == "GET":
            return self.answer(200, bmc.tree[path]) if path in bmc.tree else self.answer(404)
        if self.command == "DELETE":
            bmc.sessions.discard(token)
        else:
            bmc.change(path, self.body)
        return self.answer(204)

    do_GET = do_POST = do_PATCH = do_DELETE = serve


class FakeBmc(ThreadingHTTPServer):
    """`quirks` holds functions that answer instead, by method and path, or under "all"."""

    def __init__(self, tree=None, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tree, self.quirks = tree or small_tree(), {}
        self.requests, self.changes, self.sessions = [], [], set()
        self.ended = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.url = f"https://localhost:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.ended.set()
        self.shutdown()
        self.server_close()

    @property
    def resets(self):
        return [body["ResetType"] for _, body in self.changes if "ResetType" in body]

    def change(self, path, body):
        self.changes.append((path, body))
        if path == RESET and body["ResetType"] != "GracefulShutdown":  # which its system ignores
            self.tree[SYSTEM]["PowerState"] = "Off" if body["ResetType"] == "ForceOff" else "On"
        elif path == POWER:
            self.tree[POWER]["PowerControl"][0] |= body["PowerControl"][0]
        elif path.startswith(DRIVE):
            self.tree[DRIVE] |= {"Image": body.get("Image"), "Inserted": "Image" in body}


def hang(request):
    request.server.ended.wait()


def drip(start):
    def quirk(request):
        request.wfile.write(start)
        while not request.server.ended.wait(0.05):
            request.wfile.write(b" ")

    return quirk


def flood(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    while not request.server.ended.is_set():
        request.wfile.write(b" " * 2**16)


def answering(code, body=b"", headers=()):
    return lambda request: request.answer(code, body, headers)


def do_and_hang_up(request):
    request.server.change(request.path, request.body)
    request.close_connection = True


MISBEHAVIOURS = {
    "hangs": (hang, "didn't answer in"),
    "drips a body": (drip(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"), "didn't answer in"),
    "drips a header": (drip(b"HTTP/1.1 200 OK\r\nServer: "), "didn't answer in"),
    "401": (answering(401), "refused the login"),
    "503": (answering(503, {"error": {"message": f"Busy with {PASSWORD}"}}), "503"),
    "html": (answering(200, b"<html>Sign in</html>"), "isn't Redfish's JSON"),
    "nested": (answering(200, b"[" * 100_000), "isn't Redfish's JSON"),
    "huge": (flood, "larger than 4 MiB"),
}


def driver(url, password=PASSWORD, timeout=10, fingerprint="", **login):
    login = Login(USER, password, **{"allow_http": True} | login)
    return open_bmc(Access(Address.parse(url), login, fingerprint, timeout=timeout))


def write_secret(folder, name="rack", **fields):
    (folder / "bmc").mkdir(exist_ok=True)
    login = {"user": USER, "password": PASSWORD, "allow_http": True} | fields
    (folder / "bmc" / f"{name}.json").write_text(json.dumps(login))


def write_certificate(path):
    """For localhost, signed by itself. Returns its SHA-256."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    made, pem = builder.sign(key, hashes.SHA256()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + made.public_bytes(pem))
    return hashlib.sha256(made.public_bytes(serialization.Encoding.DER)).hexdigest()


def soon(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)


def _free_port(kind):
    with socket.socket(type=kind) as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


@contextmanager
def _running(command, is_ready, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "stdin": subprocess.PIPE}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            soon(lambda: process.poll() is not None or is_ready(process))
            assert process.poll() is None, f"{command[0]} didn't start."
            yield
        finally:
            process.kill()


def _is_bound(process):
    return bool(psutil.Process(process.pid).net_connections("inet"))


@contextmanager
def sushy_emulator(folder):
    port, config = _free_port(socket.SOCK_STREAM), folder / "emulator.conf"
    config.write_text(f"SUSHY_EMULATOR_STATE_DIR = {str(folder)!r}\n")
    program = Path(sys.executable).with_name("sushy-emulator")
    with _running([program, "--fake", "--config", config, "-i", "127.0.0.1", "-p", str(port)], _is_bound):
        yield f"http://127.0.0.1:{port}"


CHASSIS_CONTROL = """#!/bin/sh
cd "$(dirname "$0")"
case "$1 $2" in
"get power") echo "power:$(cat power)" ;;
"set power") echo "$3" >power; echo "$2 $3" >>switched ;;
"set shutdown") echo 0 >power; echo "$2 $3" >>switched ;;
set*) echo "$2 $3" >>switched ;;
esac
"""
LAN = """name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 {port}
  priv_limit admin
  allowed_auths_admin md5
  guid a123456789abcdefa123456789abcdef
endlan
chassis_control "{folder}/control"
user 2 true "{user}" "{password}" admin 10 md5
"""
CONTROLLER = """mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_enable 0x20
"""


@contextmanager
def ipmi_sim(folder):
    """Its machine is on. Each use of the switch adds a line to the file `switched`."""
    port = _free_port(socket.SOCK_DGRAM)
    (folder / "control").write_text(CHASSIS_CONTROL)
    (folder / "control").chmod(0o755)
    (folder / "power").write_text("1\n")
    (folder / "lan.conf").write_text(LAN.format(port=port, folder=folder, user=USER, password=PASSWORD))
    (folder / "sim.emu").write_text(CONTROLLER)
    with _running(["ipmi_sim", "-c", "lan.conf", "-f", "sim.emu", "-s", folder, "-n"], _is_bound, cwd=folder):
        yield f"ipmi://127.0.0.1:{port}"
