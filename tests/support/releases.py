"""What a release promises to scripts, as flat sets that can be compared with a later release's."""

import json
import lzma
import tarfile
from pathlib import Path

import click

from portal.cli.main import main

RELEASES = Path(__file__).parents[1] / "releases"
KEPT = sorted(path.parent for path in RELEASES.glob("*/backup.tar.xz"))


def schema_of(release):
    return json.loads(lzma.decompress((release / "openapi.json.xz").read_bytes()))


def unpack_backup(release, folder):
    with tarfile.open(release / "backup.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "backup"


def commands(command=main, path="moorage"):
    """Yields (what is offered, whether it must be given)."""
    yield path, False
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for one in command.params:
        if one in arguments:
            names = [f"argument {arguments.index(one) + 1}"]
        else:
            names = [f"{name}{'' if one.is_flag else ' VALUE'}" for name in (*one.opts, *one.secondary_opts)]
        for name in names:
            yield f"{path} {name}", one.required
            yield from ((f"{path} {name} = {choice}", False) for choice in getattr(one.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def _fields(document, schema, path, sent, inside=()):
    if reference := schema.get("$ref"):
        if reference not in inside:
            named = document["components"]["schemas"][reference.rpartition("/")[2]]
            yield from _fields(document, named, path, sent, (*inside, reference))
        return
    if "type" in schema:
        yield f"{path} is {schema['type']}", False
    yield from ((f"{path} = {value}", False) for value in schema.get("enum", ()))
    for part in (*schema.get("allOf", ()), *schema.get("oneOf", ()), *schema.get("anyOf", ())):
        yield from _fields(document, part, path, sent, inside)
    for name in ("items", "additionalProperties"):
        if isinstance(schema.get(name), dict):
            yield from _fields(document, schema[name], f"{path}.*", sent, inside)
    for name, inner in schema.get("properties", {}).items():
        yield f"{path}.{name}", sent and name in schema.get("required", ())
        yield from _fields(document, inner, f"{path}.{name}", sent, inside)


def routes(document):
    """Like `commands`, of an OpenAPI document."""
    for url, operations in document["paths"].items():
        for method, operation in operations.items():
            path = f"{method.upper()} {url}"
            yield path, False
            for one in operation.get("parameters", ()):
                yield f"{path} {one['in']}:{one['name']}", one.get("required", False)
                yield from _fields(document, one.get("schema", {}), f"{path} {one['in']}:{one['name']}", True)
            for name, body in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
                yield f"{path} {name}", False
                for kind, content in body.get("content", {}).items():
                    yield f"{path} {name}:{kind}", False
                    yield from _fields(
                        document, content.get("schema", {}), f"{path} {name}:{kind}", name == "body"
                    )


def broken_promises(old, new):
    """What has gone, and what an old caller must now give."""
    old, new = dict(old), dict(new)

    def of_something_old(name):
        parent = name.removesuffix(" VALUE").rpartition(" argument " if " argument " in name else " ")[0]
        return name.rpartition(".")[0] in old if "." in name.rpartition(" ")[2] else parent in old

    gone = [f"{name} has gone" for name in old if name not in new]
    needed = [name for name, must in new.items() if must and not old.get(name) and of_something_old(name)]
    return gone + [f"{name} is now required" for name in needed]
