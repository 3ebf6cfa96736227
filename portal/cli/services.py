from typing import Any

import click

from portal.cli.client import Client, given, segment
from portal.cli.endpoints import SERVING, list_option, show_endpoint, to_option
from portal.cli.options import with_options
from portal.cli.output import json_option, print_json, show_rows
from portal.cli.submit import read_environment

COLUMNS = ("id", "name", "project", "serving", "state", "ready_replicas", "url", "reason")
FIELDS = (*COLUMNS, "description")

settings_options = with_options(
    click.option("--gpus", type=int, help="For each replica."),
    click.option("--cpus", type=int),
    click.option("--memory", help="Such as 16G."),
    list_option("--volume", "volumes", "One that it needs mounted."),
    list_option(
        "--env", "environment", "NAME=VALUE, or NAME to pass on yours. They replace all that it had."
    ),
    click.option("--health-path", help="It is ready once this answers."),
    list_option("--model", "only_models", "One that its own key may use."),
    click.option(
        "--stateful/--stateless",
        default=None,
        help="A stateful one never has two replicas, and keeps $MOORAGE_STATE_DIR on one of its volumes.",
    ),
    *SERVING,
    json_option,
)
which_options = with_options(
    click.argument("name", metavar="NAME|ID"),
    click.option("--project", help="Tells like-named services apart."),
)
COMMAND = "A line for bash, which listens on $HOST and $PORT."


def _body(options: dict[str, Any]) -> dict[str, object]:
    pairs = options.pop("environment")
    return given(options | {"environment": None if pairs is None else read_environment(tuple(pairs))})


@click.group()
def service() -> None:
    """Programs that are kept running behind the gateway."""


@service.command()
@click.argument("name")
@click.option("--project", required=True)
@click.option("--command", required=True, help=COMMAND)
@settings_options
def create(as_json: bool, **options: Any) -> None:
    """Keep a command running at a URL, which takes the project's keys."""
    show_endpoint(Client().post("services/", _body(options)), FIELDS, as_json)


@service.command("list")
@click.option("--project")
@click.option("--tenant")
@json_option
def list_services(as_json: bool, **filters: object) -> None:
    """Those of your projects."""
    show_rows(Client().all("services/", **filters), COLUMNS, as_json)


@service.command()
@which_options
@json_option
def show(name: str, project: str | None, as_json: bool) -> None:
    """Its state and its URL. Whoever manages it also sees its settings and replicas."""
    show_endpoint(Client().get(f"services/{segment(name)}/", project=project), FIELDS, as_json)


@service.command()
@which_options
@click.option("--command", help=COMMAND)
@settings_options
def update(name: str, project: str | None, as_json: bool, **options: Any) -> None:
    """Change the settings that are given."""
    row = Client().call("PATCH", f"services/{segment(name)}/", _body(options), project=project)
    show_endpoint(row, FIELDS, as_json)


@service.command()
@which_options
@to_option
@json_option
def move(name: str, project: str | None, to: str, as_json: bool) -> None:
    """Begin to move its replicas to another cluster. Its URL stays."""
    row = Client().call("POST", f"services/{segment(name)}/move/", {"to": to}, project=project)
    show_endpoint(row, FIELDS, as_json)


@service.command()
@which_options
@json_option
def retire(name: str, project: str | None, as_json: bool) -> None:
    """Stop it for good."""
    Client().call("DELETE", f"services/{segment(name)}/", project=project)
    if as_json:
        print_json({"name": name, "retired": True})
