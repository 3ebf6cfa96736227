"""Stands in for kubelets and kube-proxy, since no container engine runs here. The rest of Kubernetes is real.

A pod's command runs as a local process, with the variables and the files that its manifest gives it. Images,
users and limits are ignored. Services have loopback addresses, and lead where their EndpointSlices say.
"""

import base64
import os
import random
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from federation.kubernetes.errors import KubernetesError
from tests.support import stack
from tests.support.kubernetes import ControlPlane

NO_SUCH_IMAGE = "missing/image"
LAST_WORDS = "/dev/termination-log"


class LoopbackPlane(ControlPlane):
    def _spawn(self, program, *options):
        ours = "--service-cluster-ip-range=127.96.0.0/16"
        super()._spawn(program, *(ours if "cluster-ip-range" in option else option for option in options))


def local(pod_address):
    """An EndpointSlice can't hold a loopback address, so a pod reports one that nothing ever connects to."""
    return "127." + pod_address.partition(".")[2]


class Container:
    def __init__(self, api, pod, folder, path):
        self.api, self.folder, self.stopped_at, self.ready = api, folder, None, False
        (self.spec,), self.namespace = pod["spec"]["containers"], pod["metadata"]["namespace"]
        self.address = f"10.244.{random.randrange(256)}.{random.randrange(1, 255)}"
        sources = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        self.places = {LAST_WORDS: folder / "last-words"}
        for mount in self.spec["volumeMounts"]:
            source = sources[mount["name"]]
            if claim := source.get("persistentVolumeClaim"):
                volume = api.call("GET", f"/api/v1/persistentvolumes/{self.namespace}-{claim['claimName']}")
                self.places[mount["mountPath"]] = volume["spec"]["hostPath"]["path"]
            else:
                place = self.places[mount["mountPath"]] = folder / mount["name"]
                place.mkdir(parents=True, exist_ok=True)
                for item in source.get("secret", {}).get("items", ()):
                    (place / item["path"]).write_text(
                        self.secret(source["secret"]["secretName"], item["key"])
                    )
        self.environment = {"PATH": path, "MOORAGE_RUNNER_HOST": local(self.address)}
        for name in (source["secretRef"]["name"] for source in self.spec.get("envFrom", ())):
            keys = (api.get("Secret", name, self.namespace) or {}).get("data", ())
            self.environment |= {key: self.secret(name, key) for key in keys}
        for variable in self.spec["env"]:
            source = variable.get("valueFrom", {}).get("secretKeyRef")
            value = self.secret(source["name"], source["key"]) if source else self.inside(variable["value"])
            self.environment[variable["name"]] = value
        with (folder / "log").open("w") as log:
            self.process = self.run(self.spec["command"], stdout=log, stderr=log)

    def secret(self, name, key):
        return base64.b64decode(self.api.get("Secret", name, self.namespace)["data"][key]).decode()

    def inside(self, word):
        mount = next((mount for mount in self.places if f"{word}/".startswith(f"{mount}/")), None)
        return word.replace(mount, str(self.places[mount]), 1) if mount else word

    def run(self, command, **streams):
        where = self.inside(self.spec["workingDir"])
        return subprocess.Popen(map(self.inside, command), cwd=where, env=self.environment, **streams)

    def stop(self, grace):
        if self.stopped_at is None:
            self.stopped_at = time.monotonic()
            self.process.terminate()
        elif time.monotonic() > self.stopped_at + grace:
            self.process.kill()

    def status(self):
        if (code := self.process.poll()) is None:
            probe = self.spec["readinessProbe"]["exec"]["command"]
            self.ready = self.ready or self.run(probe, stderr=subprocess.DEVNULL).wait() == 0
            return {"ready": self.ready, "state": {"running": {}}}
        words = self.places[LAST_WORDS] if self.places[LAST_WORDS].exists() else self.folder / "log"
        ended = {"exitCode": abs(code), "message": words.read_text()[-2048:] if code else ""}
        waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
        return {"ready": False, "state": waiting, "lastState": {"terminated": ended}}


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
    source.close()


def _in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


class Proxy:
    """As with kube-proxy, connections that are open outlast their Service."""

    def __init__(self, address):
        self.targets, self.listener = [], socket.create_server(address)
        _in_background(self.serve)

    def serve(self):
        with suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                try:
                    far = socket.create_connection(random.choice(self.targets))
                except (OSError, IndexError):
                    near.close()
                else:
                    _in_background(_pump, near, far)
                    _in_background(_pump, far, near)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Kubelet:
    """`programs` comes first on each pod's PATH, in place of its image."""

    def __init__(self, plane, folder):
        self.api, self.folder, self.programs = plane.api, folder, folder / "programs"
        self.programs.mkdir()
        self.containers, self.proxies, self.reported = {}, {}, {}

        class Logs(BaseHTTPRequestHandler):
            def do_GET(self):
                data = (folder / self.path.split("/")[3] / "log").read_bytes()
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data))

        self.logs = ThreadingHTTPServer(("127.0.0.1", 0), Logs)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.root / "server.crt", plane.root / "server.key")
        self.logs.socket = tls.wrap_socket(self.logs.socket, server_side=True)
        _in_background(self.logs.serve_forever)

    def serve_node(self, name):
        status = {"daemonEndpoints": {"kubeletEndpoint": {"Port": self.logs.server_port}}}
        self.api.patch("Node", name, {"status": status}, part="status")

    def _report(self, pod, container_status, **status):
        about, spec = pod["metadata"], pod["spec"]["containers"][0]
        fixed = {"name": spec["name"], "image": spec["image"], "imageID": "", "restartCount": 0}
        status["containerStatuses"] = [fixed | container_status]
        status["conditions"] = [{"type": "Ready", "status": str(container_status["ready"])}]
        if self.reported.get(about["name"]) != status:
            self.api.patch("Pod", about["name"], {"status": status}, about["namespace"], part="status")
            self.reported[about["name"]] = status

    def _attend(self, pod):
        about = pod["metadata"]
        name, container = about["name"], self.containers.get(about["name"])
        if "deletionTimestamp" in about:
            if container and container.process.poll() is None:
                container.stop(about["deletionGracePeriodSeconds"])
            else:
                self.api.delete("Pod", name, about["namespace"], grace=0)
        elif pod["spec"]["containers"][0]["image"] == NO_SUCH_IMAGE:
            waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{NO_SUCH_IMAGE}"'}
            self._report(pod, {"ready": False, "state": {"waiting": waiting}})
        elif container:
            addresses = {"podIP": container.address, "podIPs": [{"ip": container.address}]}
            self._report(pod, container.status(), phase="Running", **addresses)
        else:
            with suppress(TypeError):  # its Secret is missing, so it waits
                path = f"{self.programs}:{os.defpath}"
                self.containers[name] = Container(self.api, pod, self.folder / name, path)

    def _route(self):
        slices, wanted = self.api.list("EndpointSlice"), set()
        for service in self.api.list("Service", labels="moorage/replica"):
            (port,) = service["spec"]["ports"]
            wanted.add(address := (service["spec"]["clusterIP"], port["port"]))
            if address not in self.proxies:
                self.proxies[address] = Proxy(address)
            self.proxies[address].targets = [
                (local(endpoint["addresses"][0]), found["ports"][0]["port"])
                for found in slices
                if found["metadata"]["labels"]["kubernetes.io/service-name"] == service["metadata"]["name"]
                for endpoint in found["endpoints"] or ()
                if endpoint["conditions"]["ready"]
            ]
        for address in self.proxies.keys() - wanted:
            self.proxies.pop(address).close()

    def run(self, done):
        while not done.wait(0.15):
            with suppress(KubernetesError):
                for pod in self.api.list("Pod", fields="spec.nodeName!="):
                    self._attend(pod)
                self._route()

    def close(self):
        for container in self.containers.values():
            container.process.terminate()
        for container in self.containers.values():
            with suppress(subprocess.TimeoutExpired):
                container.process.wait(8)
            container.process.kill()
            container.process.wait()
        for proxy in self.proxies.values():
            proxy.close()
        self.logs.shutdown()
        self.logs.server_close()


@contextmanager
def loopback_plane():
    with stack.open_folder() as root:
        plane = LoopbackPlane(root)
        try:
            plane.start()
            yield plane
        finally:
            plane.stop()


@contextmanager
def running_kubelet(plane):
    with stack.open_folder() as folder:
        kubelet, done = Kubelet(plane, Path(folder)), threading.Event()
        thread = threading.Thread(target=kubelet.run, args=(done,))
        thread.start()
        try:
            yield kubelet
        finally:
            done.set()
            thread.join()
            kubelet.close()
