from collections.abc import Mapping
from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.options import Option, with_options
from portal.cli.output import json_option, plain, print_fields, print_json, show_row, show_rows

LISTED = ("id", "state", "tenant", "requester", "title")
SHOWN = (*LISTED, "reason", "desk", "decided_by", "note")
RULE = ("id", "name", "kind", "tenant", "per", "only", "most", "total", "days")
KINDS = click.Choice(["project", "quota", "budget", "reservation", "model", "storage", "renewal"])
TIME = "A date or an ISO 8601 time, in UTC."

number = click.argument("number", type=click.IntRange(min=0))
for_project = click.option("--project", required=True)


def _show(row: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(row)
        return
    effect = row["effect"]
    print_fields({name: row[name] for name in SHOWN} | {"digest": effect["digest"]})
    for change in effect["changes"]:
        click.echo(plain(f"  {change['what']}: {' -> '.join(filter(None, [change['old'], change['new']]))}"))
    for line in filter(None, [*effect["notes"], effect["obstacle"]]):
        click.echo(plain(f"  {line}"))


@click.group()
def approval() -> None:
    """Ask for projects, quota and more, and decide what others ask for."""


@approval.group()
def ask() -> None:
    """Make a request. A rule may approve it at once."""


def _asking(kind: str, help_text: str, *options: Option) -> None:
    def send(as_json: bool, **fields: Any) -> None:
        _show(Client().post("approvals/", {"kind": kind, **given(fields)}), as_json)

    reason = click.option("--reason", required=True, help="What it is for.")
    ask.command(kind, help=help_text)(with_options(*options, reason, json_option)(send))


_asking(
    "project",
    "A new project, whose admin you become.",
    click.argument("name"),
    click.option("--slug", help="By default, made from its name."),
    click.option("--description"),
    click.option("--until", "expires_at", help=TIME),
)
_asking(
    "quota",
    "Another quota: GPUs at once, or GPU-hours in a period.",
    click.option("--project", help="An owner leaves it out for the whole tenant."),
    click.option("--institution"),
    click.option("--gpus", type=int),
    click.option("--gpu-hours"),
    click.option("--per", help="day, week, month, quarter or year"),
    click.option("--gpu-model"),
    click.option("--cluster"),
)
_asking(
    "budget",
    "Another token budget.",
    for_project,
    click.option("--per", required=True, type=click.Choice(["day", "week"])),
    click.option("--units", required=True, type=int),
)
_asking(
    "reservation",
    "GPUs for a time.",
    for_project,
    click.option("--gpus", required=True, type=int, help="They are rounded up to whole nodes."),
    click.option("--gpu-model", required=True),
    click.option("--from", "starts", help=f"{TIME} By default, on approval."),
    click.option("--to", "ends", required=True),
    click.option("--cluster"),
    click.option("--name"),
)
_asking("model", "Access to a shared model, for the whole tenant.", click.argument("model"), for_project)
_asking(
    "storage",
    "Another storage quota on a volume.",
    for_project,
    click.option("--volume", required=True),
    click.option("--gigabytes", required=True, type=int, help="The whole quota."),
)
_asking(
    "renewal",
    "A longer term for a project.",
    for_project,
    click.option("--until", "expires_at", required=True, help=TIME),
)


@approval.command("list")
@click.option("--inbox", is_flag=True, help="Only those that you may decide now.")
@click.option("--mine", is_flag=True, help="Only those that you made.")
@click.option("--state", help="pending, approved, rejected or withdrawn")
@click.option("--kind", type=KINDS)
@click.option("--project")
@click.option("--tenant")
@json_option
def list_approvals(as_json: bool, **query: Any) -> None:
    """The latest first."""
    show_rows(Client().all("approvals/", **query), LISTED, as_json)


@approval.command()
@number
@json_option
def show(number: int, as_json: bool) -> None:
    """A request, and what approving it would do."""
    _show(Client().get(f"approvals/{number}/"), as_json)


@approval.command()
@number
@click.option(
    "--seen", help="The digest that `show` printed. Without it, you are shown the effect and asked."
)
@click.option("--yes", is_flag=True, help="Approve whatever its effect is now.")
@click.option("--until", "expires_at", help="For a project or a renewal: another end than it asks for.")
@click.option("--note")
@json_option
def approve(number: int, seen: str | None, yes: bool, as_json: bool, **fields: Any) -> None:
    """Approve a request, which applies it."""
    client = Client()
    if seen is None:
        if as_json and not yes:
            raise click.ClickException("With --json, give --seen DIGEST or --yes.")
        row = client.get(f"approvals/{number}/")
        if not yes:
            _show(row, as_json=False)
            click.confirm("Approve it?", abort=True)
            client.hang_up()  # the server may have hung up meanwhile
        seen = row["effect"]["digest"]
    _show(client.post(f"approvals/{number}/approve/", {"seen": seen, **given(fields)}), as_json)


@approval.command()
@number
@click.option("--note", required=True, help="Whoever asked reads it.")
@json_option
def reject(number: int, note: str, as_json: bool) -> None:
    """Turn a request down."""
    _show(Client().post(f"approvals/{number}/reject/", {"note": note}), as_json)


@approval.command()
@number
@json_option
def withdraw(number: int, as_json: bool) -> None:
    """Take back a request of your own."""
    _show(Client().post(f"approvals/{number}/withdraw/"), as_json)


@approval.group()
def rule() -> None:
    """Rules that approve small requests (staff)."""


@rule.command("list")
@json_option
def list_rules(as_json: bool) -> None:
    """Every rule."""
    show_rows(Client().all("approval-rules/"), RULE, as_json)


@rule.command()
@click.argument("name")
@click.option("--kind", required=True, type=KINDS)
@click.option("--tenant", help="By default, every tenant.")
@click.option("--per", help="The period of the quotas or budgets that it raises.")
@click.option("--only", help="The one GPU model, volume or model that it is for.")
@click.option("--most", type=int, help="The most that one request may add.")
@click.option("--total", required=True, type=int, help="The most that rules may add for one tenant.")
@click.option("--days", type=int, help="The total is over this many days. By default, for ever.")
@json_option
def add(as_json: bool, **fields: Any) -> None:
    """Add a rule. It applies to requests that are made from now on."""
    show_row(Client().post("approval-rules/", given(fields)), RULE, as_json)


@rule.command()
@number
@json_option
def remove(number: int, as_json: bool) -> None:
    """Delete a rule. What it has approved stays."""
    client = Client()
    row = client.get(f"approval-rules/{number}/")
    client.call("DELETE", f"approval-rules/{number}/")
    show_row(row, RULE, as_json)
