"""Loading a file of sacct's output."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from zoneinfo import ZoneInfo, available_timezones

from django.db import transaction

from billing.actions import history_accounts as accounts
from billing.history.jobs import Options, PastRun, Reader, Skip
from billing.history.source import on_disk
from billing.history.twins import Twins
from billing.models.history import ImportedRun, SlurmAccount
from federation.models import Cluster
from federation.slurm import hostlist
from scheduling.site.imported import hold_new_runs
from tenants import slurm_names
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Refused


@dataclass
class Imported:
    """Counts of the file's records, and the use of those that were imported."""

    zone: str
    imported: int = 0
    unassigned: int = 0
    gpu_seconds: int = 0
    cpu_seconds: int = 0
    reasons: Counter[Skip] = field(default_factory=Counter)
    unknown_accounts: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    @property
    def skipped(self) -> int:
        return self.reasons.total()


def _zone(cluster: Cluster, name: str) -> ZoneInfo:
    if not name:
        earlier = ImportedRun.objects.filter(account__cluster=cluster).exclude(zone="").order_by("-pk")
        return ZoneInfo(earlier.values_list("zone", flat=True).first() or "UTC")
    if name not in available_timezones():
        raise Refused(f"{name[:60]!r} is not a time zone. Write it like Europe/Oslo.", "zone")
    return ZoneInfo(name)


def _other_clusters(cluster: Cluster, named: set[str], result: Imported) -> set[str]:
    """Those whose rows are left out. A cluster may have had another name before it joined."""
    others = named - {"", cluster.name}
    listed = ", ".join(name[:40] for name in sorted(others)[:10])
    if cluster.name in named or not others:
        return others
    if Cluster.objects.filter(name__in=others).exists():
        raise Refused(f"The file's jobs ran on {listed}, and none on {cluster}. Name their own.", "cluster")
    result.notes.append(f"The file calls the cluster {listed}. Its jobs are taken to be {cluster}'s.")
    return set()


class _Store:
    def __init__(self, cluster: Cluster, result: Imported) -> None:
        self.cluster, self.result = cluster, result
        self.projects = accounts.projects_by_account()
        self.models = dict(cluster.nodes.values_list("name", "gpu_model"))

    def _gpu_model(self, run: PastRun) -> str:
        model = run.gpu_model.lower() or slurm_names.model_of(run.partition)
        if run.gpus and not model:
            with suppress(ValueError):
                models = {self.models.get(node, "") for node in hostlist.expand(run.nodes)}
                model = models.pop() if len(models) == 1 else ""
        return model[:60] if run.gpus else ""

    def _account(self, known: dict[str, SlurmAccount], run: PastRun) -> SlurmAccount:
        name = run.account[:200]
        if name not in known:
            known[name] = SlurmAccount.objects.create(
                cluster=self.cluster,
                name=name,
                project=self.projects.get(name),
                first_start=run.start,
                last_end=run.end,
            )
        return known[name]

    def _new(self, account: SlurmAccount, run: PastRun) -> ImportedRun:
        row = ImportedRun(
            account=account,
            user=run.user[:254],
            tier=slurm_names.tier_of(run.qos) or "",
            gpu_model=self._gpu_model(run),
            **{name: getattr(run, name) for name in ("job", "task", "raw_id", "gpus", "cpus", "seconds")},
            start=run.start,
            end=run.end,
            zone=run.zone,
            node_failed=run.node_failed,
            reservation=run.reservation[:60],
        )
        for total in (account, self.result):
            total.gpu_seconds += row.quantity if row.gpus else 0
            total.cpu_seconds += 0 if row.gpus else row.quantity
        if not account.jobs:
            account.first_start, account.last_end = row.start, row.end
        account.jobs += 1
        account.first_start, account.last_end = (
            min(account.first_start, row.start),
            max(account.last_end, row.end),
        )
        self.result.imported += 1
        if not account.project:
            self.result.unassigned += 1
            self.result.unknown_accounts.add(account.name)
        return row

    @staticmethod
    def _drop(row: ImportedRun, account: SlurmAccount) -> None:
        account.jobs -= 1
        account.gpu_seconds -= row.quantity if row.gpus else 0
        account.cpu_seconds -= 0 if row.gpus else row.quantity
        row.delete()

    @transaction.atomic
    def add(self, runs: Sequence[PastRun]) -> None:
        accounts.hold_history(self.cluster)
        if any(slurm_names.owned(run.account) for run in runs):
            hold_new_runs(self.cluster)
        listed = SlurmAccount.objects.filter(cluster=self.cluster).select_related("project")
        by_id = {account.pk: account for account in listed}
        known = {account.name: account for account in by_id.values()}
        twins, new, touched = Twins(self.cluster, runs), [], set()
        for run in runs:
            held = twins.of(run)
            rows = {id(twin.imported): twin.imported for twin in held if twin.imported}.values()
            if twins.watched(run) or any(twin.imported is None for twin in held):
                self.result.reasons[Skip.METERED] += 1
            elif all(row.pk and _says_more(run, row, by_id[row.account_id]) for row in rows):
                for row in rows:
                    self._drop(row, by_id[row.account_id])
                    touched.add(by_id[row.account_id])
                new.append(self._new(self._account(known, run), run))
                twins.add(new[-1])
                touched.add(new[-1].account)
            else:
                self.result.reasons[Skip.IMPORTED] += 1
        ImportedRun.objects.bulk_create(new)
        SlurmAccount.objects.bulk_update(
            touched, ["jobs", "gpu_seconds", "cpu_seconds", "first_start", "last_end"]
        )
        listed.filter(jobs=0, project=None).delete()
        accounts.enter_in_ledger(self.cluster, new)


def _says_more(run: PastRun, row: ImportedRun, account: SlurmAccount) -> bool:
    """A record from a file with too few columns gives way, unless the ledger has it."""
    fuller = (
        (run.gpus and not row.gpus) or (run.cpus and not row.quantity) or (run.account and not account.name)
    )
    no_less = run.seconds * (run.gpus or run.cpus) or not row.quantity
    return bool(fuller and no_less and not (account.project_id and row.quantity))


def _batches(runs: Iterable[PastRun]) -> Iterator[list[PastRun]]:
    remaining = iter(runs)
    while batch := list(islice(remaining, accounts.BATCH)):
        yield batch


def import_sacct(
    actor: Actor,
    read: Callable[[int], bytes],
    cluster: str,
    *,
    zone: str = "",
    columns: str = "",
    date_order: str = "",
    repeated_hour: str = "",
) -> Imported:
    """Nothing is kept unless the whole file can be read. If it is cut off later, importing again goes on."""
    actor.require_staff()
    member = accounts.find_cluster(cluster)
    options = Options(_zone(member, zone), columns, date_order, repeated_hour)
    result = Imported(options.zone.key)
    with on_disk(read) as file, tempfile.TemporaryFile() as spool:
        reader, named, count = Reader(file, options), set(), 0
        for batch in _batches(reader):
            twins = Twins(member, batch)
            for run in batch:
                twins.refuse_another_clock(run)
                named.add(run.cluster)
            pickle.dump(batch, spool)
            count += 1
        result.reasons.update(reader.skipped)
        result.notes += reader.notes
        others, store = _other_clusters(member, named, result), _Store(member, result)
        for account in SlurmAccount.objects.filter(cluster=member, project=None, name__in=store.projects):
            accounts.assign_account(actor, account, store.projects[account.name])
        spool.seek(0)
        for _ in range(count):
            batch = pickle.load(spool)
            store.add(ours := [run for run in batch if run.cluster not in others])
            result.reasons += Counter({Skip.OTHER_CLUSTER: len(batch) - len(ours)})
    audit.record(actor, "usage.imported", member, None, imported=result.imported, skipped=result.skipped)
    return result
