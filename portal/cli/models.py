import json
from typing import Any

import click

from portal.cli.client import Client, given, segment
from portal.cli.endpoints import SERVING, list_option, read_file, show_endpoint, to_option
from portal.cli.options import with_options
from portal.cli.output import json_option, plain, print_json, show_rows

COLUMNS = ("id", "name", "project", "task", "serving", "state", "ready_replicas", "reason")
FIELDS = (*COLUMNS, "description", "private", "input_cost", "output_cost")


def _config(_ctx: click.Context, _option: click.Parameter, path: str | None) -> object:
    try:
        return None if path is None else json.loads(read_file(path))
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"{path} is not JSON: {error}.") from None


settings_options = with_options(
    click.option("--source", help="A Hugging Face repository, or a folder on the clusters."),
    click.option("--revision", help="A branch, tag or commit on the hub."),
    click.option("--file", help="Which of the source's GGUF files to load."),
    click.option(
        "--config", metavar="FILE", callback=_config, help="Its config.json, if that can't be read."
    ),
    click.option("--engine", type=click.Choice(["llama.cpp", "vllm"])),
    click.option("--task", type=click.Choice(["generate", "embed"])),
    list_option("--argument", "arguments", "One for the engine, such as --argument=--seed."),
    click.option("--context", type=int, help="Tokens in one request."),
    *SERVING,
    click.option("--queue", type=int, help="Requests that may wait, in each gateway."),
    click.option("--first-token-ms", type=int, help="Slower than this, a replica is added."),
    click.option("--input-cost", help="Budget units for each input token."),
    click.option("--output-cost"),
    click.option("--url", help="Of an OpenAI-compatible engine that already runs (staff)."),
    click.option("--url-model", help="The model's name at that URL."),
    click.option(
        "--url-secret", help="NAME, if the gateway has that engine's key in MOORAGE_ENGINE_KEY_NAME."
    ),
    click.option("--project", help="Whose it is. Staff pin it to that project's tenant."),
    list_option("--allow", "tenants", "A tenant that may use it (staff)."),
    json_option,
)
which_options = with_options(
    click.argument("name", metavar="NAME|ID"),
    click.option("--tenant", help="Take the model that this tenant knows by the name (staff)."),
)


def _path(name: str) -> str:
    return f"models/{segment(name, slashes=True)}/"


def _show(row: dict[str, Any], as_json: bool) -> None:
    show_endpoint(row, FIELDS, as_json)
    if row["fit"] and not as_json:
        click.echo("\n".join(["", *map(plain, row["fit"]["arithmetic"])]))


@click.group()
def model() -> None:
    """Models behind the gateway."""


@model.command("list")
@click.option("--tenant", help="Those that this tenant may use (staff).")
@json_option
def list_models(tenant: str | None, as_json: bool) -> None:
    """Those that you may use, and their states."""
    show_rows(Client().all("models/", tenant=tenant), COLUMNS, as_json)


@model.command()
@which_options
@json_option
def show(name: str, tenant: str | None, as_json: bool) -> None:
    """Its state and its fit. Whoever manages it also sees its settings and replicas."""
    _show(Client().get(_path(name), tenant=tenant), as_json)


@model.command()
@click.argument("name")
@settings_options
def add(as_json: bool, **options: Any) -> None:
    """Register a model. Staff's is public, unless they say whose it is. A project admin's is private."""
    _show(Client().post("models/", given(options)), as_json)


@model.command()
@which_options
@click.option("--public/--no-public", default=None, help="Whether every tenant may use it (staff).")
@settings_options
def update(name: str, tenant: str | None, as_json: bool, **options: Any) -> None:
    """Change the settings that are given. With --project '', staff share a pinned model again."""
    _show(Client().call("PATCH", _path(name), given(options), tenant=tenant), as_json)


@model.command()
@which_options
@to_option
@json_option
def move(name: str, tenant: str | None, to: str, as_json: bool) -> None:
    """Begin to move its replicas to another cluster. Each serves until its successor is ready."""
    show_endpoint(Client().call("POST", f"{_path(name)}@move/", {"to": to}, tenant=tenant), FIELDS, as_json)


@model.command()
@which_options
@json_option
def retire(name: str, tenant: str | None, as_json: bool) -> None:
    """Take it out of the gateway for good, and stop its replicas."""
    Client().call("DELETE", _path(name), tenant=tenant)
    if as_json:
        print_json({"name": name, "retired": True})
