#!/usr/bin/python3 -IS
"""Slurm's Prolog and Epilog on a node that may be lent to Kubernetes. It needs nothing of Moorage.

The Prolog of a placeholder stamps the Kubernetes node with its job id, and Moorage opens only a node that
bears the stamp of a loan's own job. The Epilog cordons the node, removes the stamp, evicts the pods and waits
until they have gone, while Slurm holds the node as COMPLETING. If that fails, Slurm drains the node.

A file on the node says when it is known to be closed. Then other jobs come and go without a word to
Kubernetes. Otherwise, as after a crash during a loan, their Prolog closes the node first.

It runs on the node's own Python, 3.6 or later, with only the standard library.
"""

import fcntl
import json
import os
import re
import sys
import time

SETTINGS = "/etc/moorage/guard.json"
GRACE_SECONDS = 30
# A kubelet doesn't shorten a grace period that has begun, so namespaces refuse any that is longer than this.
LONGEST_GRACE_SECONDS = 120
DEFAULTS = {
    "authority": "",
    "grace_seconds": GRACE_SECONDS,  # the most that a pod gets between SIGTERM and SIGKILL
    "patience_seconds": LONGEST_GRACE_SECONDS + 30,
    "settle_seconds": 2,  # a scheduler may still bind a pod that it placed just before the cordon
    "state_folder": "/var/lib/moorage/guard",
    "proc": "/proc",
}
TENANT = "moorage/tenant"
LOAN = "moorage/loan"
STAMP = "moorage/job"
CLOSED_AT = "moorage/closed-at"
NAMESPACE_PREFIX = "mg-"
PLACEHOLDER_MARK = ":loan"  # ends its comment. Slurm 22.05 doesn't tell a Prolog the job's name
CLOSED = "closed"
POD_CGROUP = re.compile(r"kubepods.*?pod([0-9a-f][0-9a-f_-]{31,35})")

Json = dict


class Failure(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def closing() -> Json:
    """The patch that closes a node. It always changes it, so an opening that is on its way is stale."""
    return {
        "metadata": {
            "labels": {TENANT: None, LOAN: None},
            "annotations": {STAMP: None, CLOSED_AT: f"{time.time():.6f}"},
        },
        "spec": {"unschedulable": True},
    }


def stays(pod: Json) -> bool:
    """The operator's agents on the node, such as its network's, unless they ask for a GPU."""
    about, spec = pod["metadata"], pod["spec"]
    if about["namespace"].startswith(NAMESPACE_PREFIX):
        return False  # a tenant can write any owner on its pods
    containers = spec["containers"] + spec.get("initContainers", [])
    limits = [name for each in containers for name in each.get("resources", {}).get("limits", {})]
    if spec.get("resourceClaims") or any("/gpu" in name or "/mig-" in name for name in limits):
        return False
    owners = {owner["kind"] for owner in about.get("ownerReferences", [])}
    return "DaemonSet" in owners or "kubernetes.io/config.mirror" in about.get("annotations", {})


def must_leave(pod: Json) -> bool:
    """One whose containers have ended holds nothing, however long a finalizer keeps its record."""
    return not stays(pod) and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def grace_of(pod: Json, most: int) -> int:
    """Never 0, which would drop the pod's record without waiting for its containers."""
    return max(1, min(most, pod["spec"].get("terminationGracePeriodSeconds", most)))


class Guard:
    def __init__(self, settings: Json, node: str) -> None:
        self.settings = settings
        self.node = node.lower()
        self.path = "/api/v1/nodes/" + self.node
        self.state_file = os.path.join(settings["state_folder"], self.node)

    def state(self) -> str:
        """CLOSED, the job that it may be lent under, or nothing if that isn't known."""
        try:
            with open(self.state_file) as file:
                return file.read()
        except FileNotFoundError:
            return ""

    def remember(self, state: str) -> None:
        # In place, since a write that is cut short leaves "not known", which is safe.
        with open(self.state_file, "w") as file:
            file.write(state)
            file.flush()
            os.fsync(file.fileno())

    def call(self, method: str, path: str, body: object = None) -> Json:
        # Slow to load, and most jobs never get here.
        import http.client
        import ssl
        from urllib.parse import urlsplit

        server = urlsplit(self.settings["server"])
        headers = {
            "Authorization": "Bearer " + self.settings["token"],
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        tls = ssl.create_default_context(cadata=self.settings["authority"] or None)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        connection = http.client.HTTPSConnection(server.netloc, timeout=10, context=tls)
        try:
            connection.request(method, server.path + path, body and json.dumps(body), headers)  # type: ignore[arg-type]
            answer = connection.getresponse()
            found = json.loads(answer.read().decode())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Failure(f"{server.netloc} gave no answer: {error}") from None
        finally:
            connection.close()
        if answer.status >= 300:
            raise Failure(f"{server.netloc} said: {found.get('message')}", answer.status)
        return found

    def stamp(self, job: str) -> None:
        """Anyone can give a job the placeholder's mark, so a failure here must not drain the node."""
        for _ in range(5):
            try:
                version = self.call("GET", self.path)["metadata"]["resourceVersion"]
                self.remember(job)
                about = {"resourceVersion": version, "annotations": {STAMP: job}}
                self.call("PATCH", self.path, {"metadata": about})
                return
            except Failure as failure:
                if failure.status != 409:
                    complain(f"{self.node} can't be lent under job {job}: {failure}")
                    return

    def evict(self, pod: Json) -> None:
        about = pod["metadata"]
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**about)
        options = {
            "gracePeriodSeconds": grace_of(pod, self.settings["grace_seconds"]),
            "preconditions": {"uid": about["uid"]},
        }
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options}
        try:
            self.call("POST", path + "/eviction", dict(eviction, metadata={"name": about["name"]}))
        except Failure:
            try:  # no disruption budget may keep a node from Slurm
                self.call("DELETE", path, options)
            except Failure as failure:
                if failure.status not in (404, 409):
                    raise

    def pods_of(self, pid: str) -> set:
        try:
            with open(os.path.join(self.settings["proc"], pid, "cgroup")) as file:
                return {uid.replace("_", "-") for uid in POD_CGROUP.findall(file.read())}
        except OSError:
            return set()

    def lingering(self, pods: list) -> list:
        """`kubectl delete --force` drops a pod's record while its processes still run."""
        allowed = self.pods_of("self")
        for about in (pod["metadata"] for pod in pods if stays(pod)):
            allowed |= {about["uid"], about.get("annotations", {}).get("kubernetes.io/config.mirror")}
        pids = filter(str.isdigit, os.listdir(self.settings["proc"]))
        return ["process " + pid for pid in pids if self.pods_of(pid) - allowed]

    def cordon(self) -> None:
        try:
            self.call("PATCH", self.path, closing())
        except Failure as failure:
            if failure.status != 404:  # a node that Kubernetes doesn't know gets no pods
                raise

    def clear(self, evicted: set) -> list:
        """Returns what is still there."""
        pods = self.call("GET", "/api/v1/pods?fieldSelector=spec.nodeName%3D" + self.node)["items"]
        leaving = [pod for pod in pods if must_leave(pod)]
        for pod in leaving:
            if pod["metadata"]["uid"] not in evicted:
                self.evict(pod)
                evicted.add(pod["metadata"]["uid"])
        return ["pod {namespace}/{name}".format(**p["metadata"]) for p in leaving] or self.lingering(pods)

    def close(self) -> None:
        deadline = time.monotonic() + self.settings["patience_seconds"]
        settled, evicted = 0.0, set()  # type: float, set
        while True:
            try:
                if not settled:
                    self.cordon()
                    settled = time.monotonic() + self.settings["settle_seconds"]
                late_enough = time.monotonic() >= settled
                left = self.clear(evicted)
                if late_enough and not left:
                    self.remember(CLOSED)
                    return
                why = "it still has " + ", ".join(left[:5]) if left else ""
            except Failure as failure:
                why = str(failure)
            if why and time.monotonic() > deadline:
                raise Failure(f"{self.node} can't be taken back from Kubernetes: {why}")
            time.sleep(0.5)

    def before(self, job: str, placeholder: bool) -> None:
        if self.state() != CLOSED:
            self.close()
        if placeholder:
            self.stamp(job)

    def after(self, job: str) -> None:
        if self.state() in (job, ""):
            self.close()


def complain(message: str) -> None:
    import syslog  # Slurm keeps nothing of what its Prolog and Epilog print

    syslog.openlog("moorage-guard")
    syslog.syslog(syslog.LOG_ERR, message)
    print(message, file=sys.stderr)


def read_settings(path: str) -> Json:
    try:
        with open(path) as file:
            settings = dict(DEFAULTS, **json.load(file))
        if not ({"server", "token"} <= set(settings) <= {"server", "token", *DEFAULTS}):
            raise ValueError("it needs server and token, and may have " + ", ".join(DEFAULTS))
    except (OSError, ValueError, TypeError) as error:
        raise Failure(f"{path} can't be used: {error}") from None
    return settings


def main(arguments: list) -> int:
    """Slurm gives no arguments. Outside Slurm, it closes this host's node whatever is known of it."""
    told = os.environ.get
    try:
        settings = read_settings(arguments[0] if arguments else SETTINGS)
        guard = Guard(settings, told("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0])
        os.makedirs(settings["state_folder"], 0o700, exist_ok=True)
        with open(guard.state_file + ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            context, job = told("SLURM_SCRIPT_CONTEXT"), told("SLURM_JOB_ID", "")
            if context == "prolog_slurmd":
                guard.before(job, told("SLURM_JOB_COMMENT", "").endswith(PLACEHOLDER_MARK))
            elif context == "epilog_slurmd":
                guard.after(job)
            else:
                guard.close()
    except (Failure, OSError) as error:
        complain(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
