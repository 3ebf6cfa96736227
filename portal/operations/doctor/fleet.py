"""Clusters, BMCs, overlays and providers: as last recorded, and for real where this host has the secrets."""

import stat
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from django.conf import settings

from federation.credentials import connect, connect_member
from federation.models import Cluster, Machine, Overlay
from federation.slurm.errors import SlurmError
from portal.operations import roster
from portal.operations.doctor.findings import Finding, failed, ok, warning, words
from tenants.models import Provider

AT_ONCE = 16


def clusters() -> Iterator[Finding]:
    for cluster in Cluster.objects.all():
        check = f"cluster {cluster}"
        if not cluster.online:
            why = words(cluster.last_error or "No site worker has asked it")
            mend = "Run `moorage doctor` with MOORAGE_SECRETS_DIR where its site worker runs."
            yield failed(check, f"It is {cluster.state}. {why}", mend)
        elif cluster.loop:
            yield failed(
                check, words(cluster.loop), "Break the loop, and reopen it; or drain it and remove it."
            )
        elif cluster.is_moorage:
            yield ok(check, f"It is another Moorage, is online, and offers {cluster.offered_gpus} GPUs.")
        elif cluster.missing_settings:
            detail = f"Its slurm.conf lacks: {words(', '.join(map(str, cluster.missing_settings)))}"
            yield warning(check, detail, "Add them, as in docs/clusters.md, and run `scontrol reconfigure`.")
        else:
            yield ok(check, f"It is online, with Slurm {cluster.slurm_version or 'of unknown version'}.")


def site_workers() -> Iterator[Finding]:
    served = {process.cluster for process in roster.running()}
    for cluster in Cluster.objects.exclude(name__in=served):
        mend = f"Start `moorage serve site {cluster}` where {cluster.secret}.json is."
        yield failed(
            f"site worker {cluster}", f"None has reported in the last {roster.GONE_SECONDS} s.", mend
        )


def equipment() -> Iterator[Finding]:
    machines = Machine.objects.exclude(lifecycle=Machine.Lifecycle.RETIRED).exclude(bmc_url="")
    silent = machines.filter(bmc_failures__gt=0)
    if first := silent.first():
        detail = f"{silent.count()} of {machines.count()} don't answer. {first}: {words(first.bmc_error)}"
        yield warning("BMCs", detail, "Try one with `moorage hardware probe URL` where its site worker runs.")
    elif count := machines.count():
        yield ok("BMCs", f"None of {count} failed its last poll.")
    for overlay in Overlay.objects.exclude(problem="").select_related("cluster"):
        mend = "No node is lent until it is mended. See docs/kubernetes.md."
        yield warning(f"kubernetes {overlay.cluster}", words(overlay.problem), mend)
    for provider in Provider.objects.filter(enabled=True).exclude(problem="").select_related("tenant"):
        check = f"provider {provider.tenant.slug}/{provider.slug}"
        yield warning(check, words(provider.problem), "Try it with `moorage provider check`.")


def _try(cluster: Cluster) -> Finding:
    check, mend = f"access {cluster}", f"Correct {cluster.secret}.json, or start the cluster's sshd or Slurm."
    try:
        if cluster.is_moorage:
            mend = f"Correct the url, token and project in {cluster.secret}.json."
            client = connect_member(cluster)
            client.call("GET", "offer/", query={"project": p} if (p := client.access.project) else {})
            return ok(check, "Its REST API answers from this host.")
        slurm = connect(cluster)
        slurm.survey()
        mend = "Start slurmdbd. Until then, nothing on the cluster is metered."
        slurm.runs_of([1])
    except SlurmError as error:
        return failed(check, words(error), mend)
    return ok(check, "Its controller and its accounting answer from this host.")


def secrets_folder() -> Iterator[Finding]:
    if not settings.SECRETS_DIR:
        return
    folder = Path(settings.SECRETS_DIR)
    if not folder.is_dir():
        yield failed("secrets", f"{folder} is not a folder.", "Correct MOORAGE_SECRETS_DIR.")
        return
    if folder.stat().st_mode & stat.S_IXOTH:
        files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pub")
        if any(path.stat().st_mode & stat.S_IROTH for path in files):
            yield warning("secrets", f"Every user can read files in {folder}.", f"Run `chmod o= {folder}`.")
    # Another host may have the other clusters' files.
    here = [cluster for cluster in Cluster.objects.all() if (folder / f"{cluster.secret}.json").exists()]
    if not here:
        mend = "Name each access file SECRET.json, after its cluster's `secret`."
        yield warning("secrets", f"{folder} has no cluster's access file.", mend)
    with ThreadPoolExecutor(AT_ONCE) as threads:
        yield from threads.map(_try, here)
