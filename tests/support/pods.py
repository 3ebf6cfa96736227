"""Endpoints on a real Kubernetes, with the test in the part of the workers."""

import json
import secrets

from federation.kubernetes import names, nodes, setup
from federation.kubernetes.projects import Space, write_spaces
from federation.models import Cluster, Overlay
from inference.actions import scaling
from inference.actions.endpoints import create_model
from inference.actions.services import create_service
from inference.counters import redis
from inference.reading.serving import COUNTED_SINCE
from inference.site.attending import look
from scheduling.models import Loan, Workload
from tests.support.configs import SMOLLM2
from tests.support.serving import Workers, install_stand_in, live
from tests.support.waiting import until

ON_KUBERNETES = {"runtime": "kubernetes", "image": "team/server:1.2"}
FILES = "exec python3 -m http.server --bind $HOST $PORT"


def lend_on_rows(project, cluster, node):
    """As its site worker would record a loan whose node is open."""
    cluster = Cluster.objects.get(name=cluster)
    Overlay.objects.get_or_create(cluster=cluster)
    placeholder = Workload.objects.create(project=project, name="loan", state="running", cluster=cluster)
    return Loan.objects.create(workload=placeholder, cluster=cluster, node=node, open=True)


def add_claim(api, namespace, name, path):
    """A volume and its claim, bound as a provisioner would leave them."""
    size, modes = {"storage": "1Gi"}, ["ReadWriteMany"]
    volume = {"capacity": size, "accessModes": modes, "hostPath": {"path": str(path)}}
    bound = f"{namespace}-{name}"
    api.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": bound}, "spec": volume})
    about = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = {"accessModes": modes, "resources": {"requests": size}, "volumeName": bound}
    claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    api.call("POST", claims, {"metadata": about, "spec": claim})


class Pods(Workers):
    """On the cluster `hq` of a world. Loans are rows, and namespaces and nodes are set up by the product."""

    def __init__(self, world, plane, kubelet, secrets_dir):
        self.world, self.plane, self.api, self.kubelet = world, plane, plane.api, kubelet
        self.cluster, self.secrets_dir = Cluster.objects.get(name="hq"), secrets_dir
        Overlay.objects.create(cluster=self.cluster)
        self.set_access()
        plane.disown()
        setup.prepare(self.api, "hq")
        for node in self.cluster.nodes.all():
            plane.add_node(node.name)
            kubelet.serve_node(node.name)
        self.weights = stand_in_engine(kubelet, secrets_dir)
        redis().set(COUNTED_SINCE, 1)

    def set_access(self, **changes):
        access = {"partitions_file": "/none", "work_root": "/none", "kubeconfig": "kubeconfig"}
        (self.secrets_dir / "kubeconfig").write_text(self.plane.kubeconfig.read_text())
        (self.secrets_dir / "hq.json").write_text(json.dumps(access | changes))

    def customer(self):
        """Kubernetes outlives a test, so each test's tenants have names of their own."""
        customer = self.world.customer(f"acme{secrets.token_hex(2)}")
        customer.namespace = names.namespace(customer.slug, "main")
        return customer

    def lend(self, customer, node):
        loan = lend_on_rows(customer.project, "hq", node)
        nodes.open_node(self.api, nodes.read_nodes(self.api)[node], customer.slug, loan.pk)
        self._write_quotas()
        return loan

    def take_back(self, loan):
        """As the node's guard does."""
        nodes.close_node(self.api, nodes.read_nodes(self.api)[loan.node])
        nodes.evict_strays(self.api, {loan.node: ""})
        Loan.objects.filter(pk=loan.pk).update(open=False)

    def _write_quotas(self):
        slugs = list(Loan.objects.filter(open=True).values_list("workload__project__tenant__slug", flat=True))
        spaces = [
            Space(
                tenant=slug,
                project="main",
                nodes=count,
                cpus=64 * count,
                memory_mb=512000 * count,
                gpus={"nvidia.com/gpu": 8 * count},
            )
            for slug in set(slugs)
            for count in [slugs.count(slug)]
        ]
        until(lambda: write_spaces(self.api, spaces)[0], "the quotas to be in force")

    def service(self, customer, name="agent", **settings):
        return create_service(
            customer.admin, customer.project, name, **{"command": FILES} | ON_KUBERNETES | settings
        )

    def model(self, customer, name="small", **settings):
        settings = {"source": str(self.weights), "file": "model.gguf", "config": SMOLLM2} | settings
        return create_model(customer.admin, name, project=customer.project, **ON_KUBERNETES | settings)

    def objects(self, customer):
        kinds = ("Deployment", "Service", "Secret", "Pod")
        return {kind: found for kind in kinds if (found := self.api.list(kind, customer.namespace))}

    def step(self):
        scaling.scale()
        look(self.cluster)
        scaling.scale()

    def reach(self, endpoint, state, reason=""):
        def there():
            endpoint.refresh_from_db()
            return endpoint.state == state and reason in endpoint.reason

        self.until(there, f"{endpoint} to be {state} {reason}")
        return live(endpoint)


def stand_in_engine(kubelet, folder):
    """Give pods `stand_in_engine.py` as their llama-server. Returns a folder of weights for it."""
    install_stand_in(kubelet.programs)
    weights = folder / "volume/weights"
    weights.mkdir(parents=True)
    (weights / "model.gguf").write_bytes(b"GGUF")
    return weights
