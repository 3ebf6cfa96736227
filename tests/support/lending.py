"""What the tests of loans share: the guard as a node has it, and a tenant's pods."""

import json
import os
import subprocess
import sys

from click.testing import CliRunner

from federation.kubernetes import names
from federation.kubernetes.client import manifest
from portal.cli.main import main
from scheduling import queues
from scheduling.lending import tasks
from tests.support.waiting import until


class InstalledGuard:
    """What `moorage kubernetes guard` writes, with the guard's own token. `script` is for slurm.conf."""

    def __init__(self, folder, kubernetes):
        words = ["kubernetes", "guard", str(folder), f"--kubeconfig={kubernetes.kubeconfig}"]
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        self.folder, self.file, self.proc = folder, folder / "guard.json", folder / "proc"
        self.written_mode = self.file.stat().st_mode & 0o777
        self.proc.mkdir()
        own = {"state_folder": str(folder / "state"), "proc": str(self.proc), "settle_seconds": 0.2}
        self.usual = json.loads(self.file.read_text()) | own
        self.set()
        self.script = folder / "prolog"
        self.script.write_text(f"#!/bin/sh\nexec {sys.executable} -IS {folder}/moorage-guard {self.file}\n")
        self.script.chmod(0o755)

    def set(self, **changes):
        draft = self.folder / "draft"
        draft.write_text(json.dumps(self.usual | changes))
        os.replace(draft, self.file)

    def run(self, context, node, job, comment=""):
        told = {"SLURMD_NODENAME": node, "SLURM_JOB_ID": str(job), "SLURM_JOB_COMMENT": comment}
        told["SLURM_SCRIPT_CONTEXT"] = f"{context}_slurmd"
        return subprocess.run([self.script], env=told, capture_output=True, text=True, timeout=150)


def pod_spec(tenant, gpus=0, **changes):
    container = {"name": "main", "image": "example", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    if not gpus:
        del container["resources"]
    return names.placement(tenant) | {"containers": [container]} | changes


def deployment(name, namespace, spec, replicas=1):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    wanted = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifest("Deployment", name, namespace, spec=wanted)


def pods_on(kubernetes, node):
    return kubernetes.api.list("Pod", fields=f"spec.nodeName={node}")


def running_on(kubernetes, node, count=1):
    def running():
        pods = [pod for pod in pods_on(kubernetes, node) if pod["status"]["phase"] == "Running"]
        return len(pods) == count and pods

    return until(running, f"{count} pods to run on {node}")


def wait_for_namespace(kubernetes, namespace):
    """A pod is refused until controllers have made its account and counted its quota."""

    def ready():
        quotas = kubernetes.api.list("ResourceQuota", namespace)
        counted = all(
            q["status"].get("hard") == q["spec"]["hard"] and q["status"].get("used") for q in quotas
        )
        return counted and kubernetes.api.get("ServiceAccount", "default", namespace)

    until(ready, f"the controllers to see {namespace}")


def answer_for_the_site_worker(monkeypatch):
    """It can't see this test's transaction from another process."""
    send = queues.send

    def sending(task, queue, arguments, expires):
        if task != queues.ISSUE_KUBECONFIG:
            return send(task, queue, arguments, expires)
        tasks.issue_kubeconfig(*arguments)
        return True

    monkeypatch.setattr(queues, "send", sending)
