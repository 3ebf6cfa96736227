"""Bringing in a cluster that a site already runs. Every command that this sends it only reads."""

import json
import posixpath
import re
from collections import defaultdict
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from federation.adoption.accounts import history
from federation.adoption.discovering import Discovered, discover, first_config, looking_driver
from federation.adoption.examining import has_accounting
from federation.adoption.gaps import find_gaps, name_gaps
from federation.adoption.keys import check_private_key, pinned_key
from federation.adoption.proposal import EMAIL, Known, Proposal, propose, slug_for
from federation.slurm import hostlist
from federation.slurm.access import ADDRESS, Access
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from portal.cli.adopted_files import keep_key, settle_name
from portal.cli.client import Client, FileBytes, given
from portal.cli.history import IMPORT_SECONDS
from portal.cli.joining import secrets_option, wait_until_online, write_access
from portal.cli.output import json_option, plain, print_fields, print_json, print_notes
from portal.cli.plans import print_gaps

WORK_ROOT = "/shared/moorage/work"
MOST_NAMED = 12
Json = dict[str, Any]


def _absolute(_ctx: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    if path is not None and not re.fullmatch(r"(/[\w.+@-]+)+/?", path, re.ASCII):
        raise click.BadParameter("Give an absolute path on the cluster, with no spaces or quotes.")
    return path and posixpath.normpath(path)


def _known(client: Client, name: str) -> Known:
    projects = defaultdict(list)
    for row in client.all("projects/"):
        projects[row["tenant"]].append(row["slug"])
    accounts = client.all("imported-accounts/", cluster=name, unassigned="false")
    return Known(
        tenants={row["slug"] for row in client.all("tenants/")},
        unix_names={row["email"]: row["unix_name"] for row in client.all("unix-names/")},
        projects=projects,
        assigned={row["name"]: row["tenant"] for row in accounts},
    )


def _save(proposal: Proposal, path: Path, notes: list[str]) -> str | None:
    if not proposal.projects:
        return None
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(proposal.text)
    except FileExistsError:
        if path.is_dir() or path.read_bytes() != proposal.text.encode():
            notes.append(f"{path} is there already, and was left as it is. For a new proposal, give --out.")
            return None
    return str(path)


def _import_history(slurm: Slurm, days: int) -> Json:
    client, now = Client(timeout=IMPORT_SECONDS), datetime.now(UTC)
    total = dict.fromkeys(("imported", "unassigned", "gpu_seconds", "cpu_seconds"), 0)
    # A minute on, in case the cluster's clock is ahead.
    for start, text in history(slurm, now - timedelta(days=days), now + timedelta(minutes=1)):
        click.echo(f"Importing the jobs from {start:%Y-%m-%d} on.", err=True)
        client.hang_up()  # sacct may have taken longer than the server keeps a connection
        done = client.post("usage/import-sacct/", FileBytes(text.encode()), cluster=slurm.name)
        total = {name: count + done[name] for name, count in total.items()}
    return total


def _notes(found: Discovered, proposal: Proposal) -> list[str]:
    setup, notes = found.examined.setup, []
    if setup.user == "root":
        notes.append("Moorage logs in as root. An account of its own is safer, and is all that it needs.")
    if not has_accounting(found.examined.config):
        notes.append("It has no slurmdbd, so there are no accounts to propose and no history to import.")
    if proposal.left_out:
        hint = " --email-domain gives each USER@DOMAIN." * (
            "has no email address" in proposal.left_out.values()
        )
        notes.append(
            f"The site file has {_some(list(proposal.left_out))} only as comments, which say why.{hint}"
        )
    root = next((account.users for account in found.accounts if account.name == "root"), ())
    if strays := [name for name in root if name in found.gecos and name != setup.user]:
        notes.append(f"The account root is no tenant, so its users get no role from it: {_some(strays)}.")
    return notes


def _some(names: list[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)


def _report(done: Json) -> None:
    name, proposed, past = done["name"], done["proposed"], done["history"]
    print_fields(
        {
            "cluster": name + f" (ClusterName={done['cluster_name']})" * (done["cluster_name"] != name),
            "release": done["release"],
            "nodes": f"{len(done['nodes'])}: {hostlist.compress(sorted(done['nodes']))}",
            "gpus": ", ".join(f"{count} {model}" for model, count in done["gpus"].items()),
            **{key: _some(list(done[key])) for key in ("partitions", "switches", "accounts", "qos")},
            "jobs": "{running} running, {waiting} waiting".format(**done["jobs"]),
        }
    )
    print_gaps(done["gaps"])
    click.echo()
    if proposed["projects"]:
        click.echo(
            "Proposed: {tenants} new tenants, {projects} projects, {people} people.".format(**proposed)
        )
    if done["site_file"]:
        click.echo(f"Edit {plain(done['site_file'])}, then give it to `moorage apply`.")
    if past:
        click.echo(
            "Imported {imported} finished jobs, of which {unassigned} wait for a project.".format(**past)
        )
    if done["membership"] == "observed":
        click.echo(f"{name} is only observed. `moorage cluster plan {name}` shows what Moorage would change.")
    elif not done["membership"]:
        click.echo("This was a dry run: nothing was kept.")
    print_notes(done["notes"])


@click.command()
@click.argument("host", metavar="[USER@]HOST")
@click.option(
    "--ssh-key",
    required=True,
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="The private key of Moorage's account there. It is copied to the secrets folder.",
)
@click.option(
    "--host-key", default="", help="The host's key: its SHA256 fingerprint, its line or its .pub file."
)
@click.option("--port", type=click.IntRange(1, 65535), default=22, show_default=True)
@click.option("--name", help="Its name in Moorage. By default, its ClusterName.")
@click.option("--region", help="For data residency, such as eu.")
@click.option("--email-domain", default="", help="A user with no known address is proposed as USER@DOMAIN.")
@click.option("--out", type=click.Path(path_type=Path), help="The site file to write. By default, NAME.yaml.")
@click.option(
    "--history-days", type=click.IntRange(0, 15000), default=365, show_default=True, help="0 imports none."
)
@click.option("--slurm-conf", callback=_absolute, help="Where Slurm's commands don't find it themselves.")
@click.option("--path", help="The PATH that has Slurm's commands, if /usr/local/bin and /usr/bin don't.")
@click.option(
    "--partitions-file", callback=_absolute, help="By default, moorage/partitions.conf beside slurm.conf."
)
@click.option(
    "--work-root", callback=_absolute, help=f"A folder that every node mounts. By default, {WORK_ROOT}."
)
@click.option("--wrapper", callback=_absolute, help="Where the wrapper is, or will be, installed.")
@click.option("--timeout", default=120, show_default=True, help="Seconds to wait for its site worker.")
@click.option("--dry-run", is_flag=True, help="Only look and report.")
@secrets_option
@json_option
def adopt(host: str, as_json: bool, **options: Any) -> None:
    """Bring in a running cluster, to be only observed at first (staff). Run it again at any time."""
    user, _, host = host.rpartition("@")
    if not ADDRESS.fullmatch(host := host.strip("[]")) or not re.fullmatch(r"(\w[\w.@-]*)?", user, re.ASCII):
        raise click.UsageError("Write the host as HOST or USER@HOST. A port goes in --port.")
    if (name := options["name"]) is not None and name != slug_for(name):
        raise click.UsageError(
            f"A name has lower-case letters, digits and inner hyphens: try {slug_for(name)}."
        )
    options["email_domain"] = options["email_domain"].lower().removeprefix("@")
    if options["email_domain"] and not EMAIL.fullmatch(f"user@{options['email_domain']}"):
        raise click.UsageError("Write --email-domain like example.org.")
    try:
        done = _adopt(host, user or "moorage", **options)
    except SlurmError as error:
        raise click.ClickException(f"{plain(error).rstrip('.')}.") from None
    except OSError as error:
        raise click.ClickException(f"{error.filename}: {error.strerror}.") from None
    if as_json:
        print_json(done)
    else:
        _report(done)


def _adopt(host: str, user: str, *, secrets_dir: Path, ssh_key: Path, **options: Any) -> Json:
    client = Client()
    client.get("unix-names/", limit=1)  # only staff get further
    members = {row["name"]: row for row in client.all("clusters/")}
    check_private_key(ssh_key)
    values: Json = {"ssh_host": host, "ssh_port": options["port"], "ssh_user": user, "ssh_key": str(ssh_key)}
    values["ssh_host_key"] = pinned_key(host, options["port"], options["host_key"])
    values |= given(
        {key: options[key] for key in ("slurm_conf", "path", "partitions_file", "work_root", "wrapper")}
    )
    unsettled: Json = {"partitions_file": "", "work_root": ""}
    config = first_config(Access(**unsettled | values))
    values["cluster_name"] = config["ClusterName"]
    name, earlier = settle_name(secrets_dir, members, values, options["name"])
    beside = posixpath.dirname(config.get("SLURM_CONF") or "/etc/slurm/slurm.conf")
    values = (
        {"partitions_file": f"{beside}/moorage/partitions.conf", "work_root": WORK_ROOT} | earlier | values
    )
    if values["cluster_name"] == name:
        del values["cluster_name"]
    try:
        access = Access(**values)
    except ValueError as error:
        raise click.ClickException(f"The access file of {name} would be wrong: {error}.") from None

    found = discover(slurm := looking_driver(name, access))
    managed = name in members and members[name]["membership"] != "observed"
    if found.examined.setup.file_is_foreign and managed:
        raise click.ClickException(f"{access.partitions_file} is not Moorage's, which would replace it.")
    gaps = name_gaps(() if managed else found.taken_names) + find_gaps(found.examined, access)
    client.hang_up()
    proposal = propose(name, found.accounts, found.gecos, _known(client, name), options["email_domain"])
    notes = _notes(found, proposal)
    done = {"name": name, "membership": None, **found.summary(), "gaps": list(map(asdict, gaps))}
    done |= {"proposed": asdict(proposal), "site_file": None, "history": None, "notes": notes}
    entry = given({"name": name, "region": options["region"], "observe_only": name not in members or None})
    site = json.dumps({"clusters": [entry]}).encode()
    client.post("site/", site, dry_run=True)  # so that a refusal leaves no files behind
    if options["dry_run"]:
        return done

    done["site_file"] = _save(proposal, options["out"] or Path(f"{name}.yaml"), notes)
    write_access(secrets_dir, name, values | {"ssh_key": keep_key(secrets_dir, name, ssh_key)})
    client.post("site/", site)
    try:
        # Its nodes come first, since they tell the GPU models of jobs that named none.
        done["membership"] = wait_until_online(client, name, options["timeout"])["membership"]
        if options["history_days"] and has_accounting(found.examined.config):
            done["history"] = _import_history(slurm, options["history_days"])
    except (SlurmError, click.ClickException) as error:
        again = f"{name} stays in the federation. Run this again to import the rest of its history."
        raise click.ClickException(f"{plain(error).rstrip('.')}. {again}".replace("?.", "?")) from None
    return done
