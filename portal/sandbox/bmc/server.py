"""The emulator's HTTP server."""

import base64
import contextlib
import hmac
import json
import secrets
import sys
import time
from collections.abc import Iterable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from portal.sandbox.bmc import resources
from portal.sandbox.bmc.machine import Allocations, BadRequest, Machine
from portal.sandbox.bmc.resources import ROOT, SESSIONS
from portal.sandbox.bmc.service import USER
from portal.sandbox.cluster import Cluster
from portal.sandbox.folder import Folder
from portal.sandbox.ports import HOST
from portal.sandbox.stack import Stack

MOST_BYTES = 65536
MOST_SESSIONS = 256
SILENT_SECONDS = 60
CHANGES = {
    ("POST", "Systems", "Actions/ComputerSystem.Reset"): Machine.reset,
    ("PATCH", "Systems", ""): Machine.set_boot,
    ("PATCH", "Chassis", "Power"): Machine.set_cap,
    ("POST", "Managers", "VirtualMedia/CD/Actions/VirtualMedia.InsertMedia"): Machine.insert,
    ("POST", "Managers", "VirtualMedia/CD/Actions/VirtualMedia.EjectMedia"): Machine.eject,
}


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, clusters: Iterable[Cluster], password: str) -> None:
        super().__init__((HOST, port), Handler)
        self.login = f"{USER}:{password}".encode()
        self.sessions: dict[str, str] = {}  # each one's path, by its token
        self.machines: dict[str, Machine] = {}
        for cluster in clusters:
            allocations = Allocations(cluster)
            self.machines |= {node.name: Machine(cluster, node, allocations) for node in cluster.conf.nodes}
        self.shared = resources.of_service(self.machines)


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *args: Any, **named: Any) -> None:
        """Polls would fill the disk."""

    def do_GET(self) -> None:
        path = self.path.partition("?")[0].rstrip("/")
        try:
            body = self._body()
            if path.startswith("/metrics/"):
                self._metrics(path.removeprefix("/metrics/"))
            elif path.startswith(ROOT):
                self._redfish(path.removeprefix(ROOT), body)
            else:
                self._show({"v1": f"{ROOT}/"} if path == "/redfish" else None)
        except BadRequest as error:
            self.close_connection = True
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))

    do_POST = do_PATCH = do_DELETE = do_GET

    def _body(self) -> dict[str, Any]:
        with contextlib.suppress(ValueError, RecursionError):
            length = int(self.headers.get("Content-Length", 0))
            if 0 <= length <= MOST_BYTES and isinstance(
                body := json.loads(self.rfile.read(length) or "{}"), dict
            ):
                return body
        raise BadRequest("The body must be a small JSON object.")

    def _metrics(self, node: str) -> None:
        if (machine := self.server.machines.get(node)) is None:
            self._show(None)
        elif machine.memory.read().on:
            self._send(HTTPStatus.OK, machine.metrics(), {"Content-Type": "text/plain; version=0.0.4"})
        else:
            self.close_connection = True

    def _redfish(self, path: str, body: dict[str, Any]) -> None:
        _, kind, name, rest, *_ = *path.split("/", 3), "", "", ""
        machine = self.server.machines.get(name)
        if machine and machine.memory.read().fault("silent"):
            time.sleep(SILENT_SECONDS)
            self.close_connection = True
        elif (self.command, path) == ("POST", SESSIONS):
            self._sign_in(body)
        elif path and not self._is_signed_in():
            self._refuse(HTTPStatus.UNAUTHORIZED, "Sign in first.")
        elif path.startswith(SESSIONS):
            self._sessions(path)
        elif machine and (change := CHANGES.get((self.command, kind, rest))):
            change(machine, body)
            self._send(HTTPStatus.NO_CONTENT)
        else:
            self._show(machine.resource(path) if machine else self.server.shared.get(path))

    def _is_signed_in(self) -> bool:
        basic = b"Basic " + base64.b64encode(self.server.login)
        given = self.headers.get("Authorization", "").encode()
        return self.headers.get("X-Auth-Token") in self.server.sessions or hmac.compare_digest(given, basic)

    def _sign_in(self, body: dict[str, Any]) -> None:
        given = f"{body.get('UserName')}:{body.get('Password')}".encode(errors="replace")
        if not hmac.compare_digest(given, self.server.login):
            self._refuse(HTTPStatus.UNAUTHORIZED, "The user or the password is wrong.")
            return
        token, path = secrets.token_hex(16), f"{SESSIONS}/{secrets.token_hex(4)}"
        self.server.sessions[token] = path
        for oldest in list(self.server.sessions)[:-MOST_SESSIONS]:
            self.server.sessions.pop(oldest, None)
        headers = {"X-Auth-Token": token, "Location": f"{ROOT}{path}"}
        self._send(HTTPStatus.CREATED, json.dumps(_session(path)), headers)

    def _sessions(self, path: str) -> None:
        tokens = {where: token for token, where in list(self.server.sessions.items())}
        if path == SESSIONS:
            self._show(resources.collection(path, "Session", map(resources.link, tokens)))
        elif path in tokens and self.command == "DELETE":
            self.server.sessions.pop(tokens[path], None)
            self._send(HTTPStatus.NO_CONTENT)
        else:
            self._show(_session(path) if path in tokens else None)

    def _show(self, found: resources.Resource | None) -> None:
        if found is None:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such resource.")
        elif self.command != "GET":
            self._refuse(HTTPStatus.METHOD_NOT_ALLOWED, f"This resource takes no {self.command}.")
        else:
            self._send(HTTPStatus.OK, json.dumps(found))

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, json.dumps({"error": {"code": "Base.1.0.GeneralError", "message": message}}))

    def _send(self, status: HTTPStatus, text: str = "", headers: dict[str, str] | None = None) -> None:
        body = text.encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "OData-Version": "4.0", "Content-Length": str(len(body))}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


def _session(path: str) -> resources.Resource:
    return resources.resource(path, "Session.v1_1_0", "User Session", UserName=USER)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    stack = Stack(root, Folder(root).read())
    Server(stack.bmc.port, stack.clusters, stack.bmc.password).serve_forever()
