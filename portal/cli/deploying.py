"""`moorage cluster deploy`: from an inventory to a cluster that has joined and run a job."""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from federation.provisioning import deployed, metal, running
from federation.provisioning.inventory import Host, Inventory, Role
from federation.provisioning.keys import hand_over
from federation.slurm import hostlist
from portal.cli.client import Client
from portal.cli.installing import install_options, installs_folder, run_install
from portal.cli.joining import secrets_option, write_access
from portal.cli.output import json_option, plain, print_json
from portal.cli.rendering import cluster_option, inventory_argument, load_inventory
from portal.cli.reporting import Reporter

MOST_FAULTS_SHOWN = 3


def _say(text: str) -> None:
    click.echo(plain(text), err=True)


@dataclass(kw_only=True)
class Run:
    inventory: Inventory
    secrets_dir: Path
    folder: Path
    before: list[Host]
    reporter: Reporter
    ssh_key: Path | None
    trust_new_keys: bool
    timeout: int
    changes: dict[str, list[str]] = field(default_factory=dict)  # of the last stage: the hosts of each task
    details: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # and those of each of its details

    @property
    def removed(self) -> list[Host]:
        kept = {host.name for host in self.inventory.hosts}
        return [host for host in self.before if host.name not in kept]

    def install(self, options: dict[str, Any]) -> None:
        def tell(host: str, text: str) -> None:
            self.reporter.note(host, text, "changed")
            _say(f"{host}: {text}")

        again = options["reinstall"] or ()
        places: dict[str, Any] = {"secrets_dir": self.secrets_dir, "ssh_key": self.ssh_key}
        if nodes := [host.name for host in self.before if host.name in again and Role.COMPUTE in host.roles]:
            # A mistake in the options is found before any node is drained.
            run_install(self.inventory, lambda *_: None, plan=True, **places | options)
            self._empty(nodes)
        self.reporter.enter("installing")
        self.inventory = run_install(self.inventory, tell, **places | options)

    def play(self, stage: str) -> dict[str, object]:
        changes: dict[str, list[str]] = defaultdict(list)
        faults: list[running.Event] = []
        passed_over: dict[str, str] = {}
        self.details = defaultdict(lambda: defaultdict(list))

        def hear(event: running.Event) -> None:
            if self.reporter.ended():
                raise click.ClickException(f"The deployment was ended: {self.reporter.row['reason']}")
            if event.outcome == "skipped":
                passed_over.setdefault(event.host, event.detail)
            else:
                self.reporter.note(event.host, event.task, event.outcome, event.detail)
            if event.outcome == "changed":
                changes[event.task].append(event.host)
                if event.detail:
                    self.details[event.task][event.detail].append(event.host)
            elif event.outcome in ("failed", "unreachable"):
                faults.append(event)
            if stage == "applying" and event.outcome not in ("ok", "skipped"):
                _say(f"{event.host}: {event.task}: {event.outcome}")

        self.reporter.enter(stage)
        result = running.run(
            self.inventory,
            folder=self.folder,
            ssh_key=self.ssh_key,
            serving_user=self.reporter.row["serving_user"],
            plan=stage == "planning",
            removed=self.removed,
            trust_new_keys=self.trust_new_keys,
            on_event=hear,
        )
        self.changes = {task: sorted(set(hosts)) for task, hosts in changes.items()}
        gone = {host.name for host in self.removed}
        for name, why in passed_over.items():
            left = "keeps the cluster's munge key" if name in gone else "keeps the configuration that it has"
            _say(f"{name} is passed over, and {left}. {why}")
        if not result.ok:
            told = " ".join(f"{e.host} failed at '{e.task}': {e.detail}" for e in faults[:MOST_FAULTS_SHOWN])
            more = f" {len(faults)} tasks failed in all." * (len(faults) > MOST_FAULTS_SHOWN)
            raise click.ClickException(plain(f"{told}{more} Mend that and run it again: it carries on."))
        return result.access

    def show_plan(self) -> None:
        if leaving := deployed.no_longer_computing(self.before, self.inventory):
            _say(f"Drain and retire {hostlist.compress(leaving)}, and wait for the work there to end")
        for task, hosts in self.changes.items():
            _say(f"{task}: {hostlist.compress(hosts)}")
            for detail, these in self.details.get(task, {}).items():
                _say(f"- {hostlist.compress(sorted(set(these)))}: {detail}")
        if not self.changes:
            _say("The hosts are already as the inventory says.")

    def _until(self, done: Callable[[dict[str, Any]], object], verb: str, **body: object) -> None:
        deadline, said = time.monotonic() + self.timeout, ""
        while not done(row := self.reporter.call(verb, **body)):
            if row["reason"] != said:
                _say(said := row["reason"])
            if time.monotonic() > deadline:
                raise click.ClickException(plain(f"It gave up after {self.timeout} s. {row['reason']}"))
            time.sleep(1)

    def _empty(self, nodes: list[str]) -> None:
        if nodes:
            self.reporter.enter("emptying")
            self._until(lambda row: not row["reason"], "empty", nodes=nodes)

    def apply(self) -> None:
        self._empty(deployed.no_longer_computing(self.before, self.inventory))
        # First, so that a host that is half done isn't forgotten if the next inventory drops it.
        deployed.remember(self.folder, [*deployed.hosts_of(self.inventory), *self.removed])
        access = self.play("applying")
        deployed.remember(self.folder, deployed.hosts_of(self.inventory))
        path = self.secrets_dir / f"{self.inventory.cluster}.json"
        try:
            by_hand = dict(json.loads(path.read_bytes()))  # such as tunnel_host
        except FileNotFoundError:
            by_hand = {}
        except (ValueError, TypeError) as error:
            raise click.ClickException(f"{path} is not an access file: {error}") from None
        if by_hand | access != by_hand:
            write_access(self.secrets_dir, self.inventory.cluster, by_hand | access)

    def join(self) -> None:
        entry = {"name": self.inventory.cluster}
        entry |= {"region": self.inventory.region} if self.inventory.region else {}
        Client().post("site/", json.dumps({"clusters": [entry]}).encode())
        self._until(lambda row: row["ended_at"], "accept")
        if self.reporter.row["state"] != "succeeded":
            raise click.ClickException(plain(self.reporter.row["reason"]))


def _refuse_a_taken_name(name: str, secrets_dir: Path) -> None:
    if (secrets_dir / f"{name}.json").exists() or any(
        row["name"] == name for row in Client().all("clusters/")
    ):
        raise click.ClickException(
            f"There is already a cluster {name}, which was not deployed from {secrets_dir}. "
            "Give this one another name."
        )


def _agreed(run: Run, yes: bool) -> bool:
    if yes or not run.changes:
        return True
    if not sys.stdin.isatty():
        raise click.ClickException("That is the plan. To carry it out with nobody to ask, pass --yes.")
    return click.confirm("Carry it out?", err=True)


@click.command()
@inventory_argument
@cluster_option
@secrets_option
@click.option(
    "--ssh-key",
    type=click.Path(dir_okay=False, exists=True, path_type=Path),
    help="The private key that opens the hosts. By default, your agent's and your own.",
)
@click.option("--trust-new-keys", is_flag=True, help="Pin the key that a host offers, if it has none yet.")
@click.option("--plan", is_flag=True, help="Show what would change, and stop.")
@click.option("--yes", is_flag=True, help="Carry the plan out without asking.")
@click.option(
    "--wait",
    "timeout",
    default=1200,
    show_default=True,
    help="The most seconds for removed nodes to drain, and again for the acceptance job.",
)
@click.option(
    "--install", is_flag=True, help="First install the operating system, as `cluster install` does."
)
@install_options
@json_option
def deploy(
    file: Path,
    cluster: str,
    secrets_dir: Path,
    ssh_key: Path | None,
    trust_new_keys: bool,
    plan: bool,
    yes: bool,
    timeout: int,
    install: bool,
    as_json: bool,
    **installing: Any,
) -> None:
    """Make an inventory's hosts a Slurm cluster, join it, and run a job on it (staff).

    Run it on the site workers' host. Run it again to resume, or to add and remove nodes.
    """
    if plan and install:
        raise click.UsageError(
            "A host with no system has no plan. See `moorage cluster install --plan` first."
        )
    context = click.get_current_context()
    for option in () if install else context.command.params:
        if option.name in installing and context.get_parameter_source(option.name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} is for installing the operating system. Add --install.")
    began, wanted = time.monotonic(), load_inventory(file, cluster)
    folder = deployed.folder_of(secrets_dir, wanted.cluster)
    try:
        if not (before := deployed.recall(folder)):
            _refuse_a_taken_name(wanted.cluster, secrets_dir)
        deployed.check_succession(before, wanted)
        deployed.check_wiping(before, installing["reinstall"] or ())
        if not install:
            wanted = metal.with_seeded_keys(wanted, installs_folder(secrets_dir, wanted.cluster))
        folder.parent.mkdir(0o700, exist_ok=True)
        hand_over(folder.parent, secrets_dir)
        nodes = [host.name for host in wanted.having(Role.COMPUTE) if not host.cloud]
        with Reporter(wanted.cluster, nodes) as reporter:
            run = Run(
                inventory=wanted,
                secrets_dir=secrets_dir,
                folder=folder,
                before=before,
                reporter=reporter,
                ssh_key=ssh_key,
                trust_new_keys=trust_new_keys,
                timeout=timeout,
            )
            _say(f"Deployment {reporter.row['id']} can be followed in the admin.")
            if install:
                run.install(installing)
            run.play("planning")
            run.show_plan()
            planned = run.changes
            if plan or not _agreed(run, yes):
                run.changes = {}
                reporter.call("end")
            else:
                run.apply()
                run.join()
    except (running.DeployError, metal.InstallError) as error:
        raise click.ClickException(str(error)) from None
    seconds = round(time.monotonic() - began)
    if as_json:
        print_json(reporter.row | {"plan": planned, "changes": run.changes, "seconds": seconds})
    elif reporter.row["state"] == "succeeded":
        click.echo(f"{wanted.cluster} is in the federation, and has run a job. That took {seconds} s.")
    else:
        click.echo("Nothing was changed.")
