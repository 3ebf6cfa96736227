"""A real Kubernetes control plane from conda-forge. No kubelet runs, so tests play its part."""

import ipaddress
import secrets
import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from federation.kubernetes import names
from federation.kubernetes.client import Kubernetes, manifest
from federation.kubernetes.errors import KubernetesError
from federation.kubernetes.kubeconfig import Kubeconfig, write_kubeconfig
from tests.support import conda, stack
from tests.support.waiting import until

PACKAGES = ["etcd", "kubernetes-server 1.34.*", "kubernetes-client 1.34.*"]
PROGRAMS = ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"]
# Not the one that watches nodes' heartbeats, which nothing sends here.
CONTROLLERS = (
    "deployment,replicaset,job,daemonset,namespace,garbagecollector,resourcequota,serviceaccount,"
    "serviceaccount-token,endpointslice,disruption"
)


def programs():
    return conda.fetched("kubernetes-1.34", PACKAGES, PROGRAMS)


def certificate(name, organisation="tests"):
    """One that signs itself, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name},O={organisation}")
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=2))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    return signed.public_bytes(pem).decode(), private.decode()


class ControlPlane:
    """`api` is an administrator's client, and `kubeconfig` the file that an access file would name."""

    def __init__(self, root):
        self.root, self.bin, self.port = root, programs(), stack.free_ports(3)
        self.processes = {}
        authority, key = certificate("kubernetes")
        self.client_certificate = certificate("admin", "system:masters")
        self.config = Kubeconfig(
            server=f"https://127.0.0.1:{self.port}", authority=authority, token=secrets.token_hex(16)
        )
        self.kubeconfig = root / "kubeconfig"
        files = {
            "server.crt": authority,
            "server.key": key,
            "clients.crt": self.client_certificate[0],
            "tokens.csv": f"{self.config.token},admin,admin,system:masters\n",
            "kubeconfig": write_kubeconfig("test", self.config, ["default"]),
        }
        for name, text in files.items():
            (root / name).touch(0o600)
            (root / name).write_text(text)
        self.api = Kubernetes(self.config, timeout=30)

    def _spawn(self, program, *options):
        with (self.root / f"{program}.log").open("a") as log:
            self.processes[program] = subprocess.Popen(
                [self.bin / program, *options], cwd=self.root, env={}, stdout=log, stderr=log
            )

    def _wait(self, condition, what, program):
        def ready():
            log = (self.root / f"{program}.log").read_text()[-2000:]
            assert self.processes[program].poll() is None, log
            with suppress(KubernetesError):
                return condition()

        until(ready, what, pause=0.3)

    def start(self):
        clients, peers = (f"http://127.0.0.1:{self.port + n}" for n in (1, 2))
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={clients}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=clients.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            f"--service-account-issuer={self.config.server}",
            "--service-account-key-file=server.crt",
            "--service-account-signing-key-file=server.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self._wait(lambda: self.api.send("GET", "/readyz"), "the API server", "kube-apiserver")
        common = ("--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
        self._spawn("kube-scheduler", *common)
        manager = "kube-controller-manager"
        self._spawn(
            manager,
            *common,
            f"--controllers={CONTROLLERS}",
            "--service-account-private-key-file=server.key",
            f"--flex-volume-plugin-dir={self.root}/plugins",
        )
        self._wait(lambda: self.api.get("ServiceAccount", "default", "default"), "the controllers", manager)

    def stop(self):
        self.api.close()
        for process in reversed(self.processes.values()):
            process.kill()
            process.wait()

    def add_node(self, name, gpus=8, *, cordoned=True, resource="nvidia.com/gpu"):
        """As its kubelet and device plugin would register it. One of that name is replaced."""
        room = {"cpu": "64", "memory": "500Gi", "pods": "110", resource: str(gpus)}
        status = {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        }
        self.api.delete("Node", name)
        return self.api.create(manifest("Node", name, spec={"unschedulable": cordoned}, status=status))

    def disown(self):
        """So that the next test can make it another cluster's overlay."""
        if self.api.get("Namespace", names.HOME):
            self.api.patch("Namespace", names.HOME, {"metadata": {"labels": {names.CLUSTER: None}}})

    def kubectl(self, *words, kubeconfig=None, stdin=None):
        options = [f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--cache-dir={self.root}/cache"]
        command = [self.bin / "kubectl", *options, *words]
        return subprocess.run(command, input=stdin, env={}, capture_output=True, text=True, timeout=120)

    @contextmanager
    def kubelets(self):
        """Reports bound pods as running, and confirms their deletion unless the yielded event is set."""
        stuck, done = threading.Event(), threading.Event()

        def attend(pod):
            about = pod["metadata"]
            if "deletionTimestamp" not in about:
                if pod["status"]["phase"] == "Pending":
                    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                    self.api.patch(
                        "Pod", about["name"], {"status": status}, about["namespace"], part="status"
                    )
            elif not stuck.is_set():
                status = {"phase": "Failed"}
                self.api.patch("Pod", about["name"], {"status": status}, about["namespace"], part="status")
                self.api.delete("Pod", about["name"], about["namespace"], grace=0)

        def run():
            while not done.wait(0.3):
                with suppress(KubernetesError):
                    for pod in self.api.list("Pod", fields="spec.nodeName!="):
                        attend(pod)

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield stuck
        finally:
            done.set()
            thread.join()


@contextmanager
def control_plane():
    with stack.open_folder() as root:
        plane = ControlPlane(root)
        try:
            plane.start()
            yield plane
        finally:
            plane.stop()
