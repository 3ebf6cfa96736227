"""The commands that load Django: Moorage's own processes, and Django's management commands."""

import gc
import importlib.util
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

WORKER_THREADS = 8


def _load_django() -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
    try:
        django.setup()
    except ImproperlyConfigured as error:
        raise click.ClickException(f"{error}. The settings are described in docs/settings.md.") from None
    # What is loaded by now lives for ever. Collections that walk it all stall a request for tens of ms.
    gc.freeze()


def _refuse_cluster_secrets() -> None:
    if os.environ.get("MOORAGE_SECRETS_DIR"):
        raise click.ClickException(
            "Only site workers may hold cluster credentials. Unset MOORAGE_SECRETS_DIR."
        )


def _without_cluster_secrets() -> None:
    _refuse_cluster_secrets()
    _load_django()


def _secrets_folder() -> Path:
    if not (folder := os.environ.get("MOORAGE_SECRETS_DIR")):
        raise click.ClickException(
            "Set MOORAGE_SECRETS_DIR to the folder that has the cluster's access file."
        )
    return Path(folder)


def _work(queue: str) -> None:
    from portal.celery import app
    from portal.operations import pulse

    pulse.start_for_worker(queue)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    threads = ["--pool=threads", f"--concurrency={WORKER_THREADS}"]
    name = f"--hostname={queue}.{os.getpid()}@{socket.gethostname()}"
    app.start(["--quiet", "worker", f"--queues={queue}", name, *threads, *quiet])


def _stopping(drain: int) -> Callable[[Any], Any]:
    seconds = partial(click.option, type=click.IntRange(0), show_default=True, metavar="SECONDS")
    notice = seconds("--notice", default=0, help="After TERM, how long to go on serving while /readyz fails.")
    rest = seconds("--drain", default=drain, help="Then, how long open requests have to end.")
    return lambda command: notice(rest(command))


@click.group()
def serve() -> None:
    """Run one of Moorage's processes."""


@serve.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, show_default=True, type=click.IntRange(1, 65535))
@_stopping(drain=5)
def web(host: str, port: int, notice: int, drain: int) -> None:
    """The portal, the admin, the REST API and the WebSockets."""
    import uvicorn

    _without_cluster_secrets()
    from portal.hardening.server import BOUNDS
    from portal.health import draining
    from portal.operations import pulse
    from tenants.draining import KEEP_ALIVE_SECONDS, DrainingServer

    pulse.start_for_web()
    config = uvicorn.Config(
        "portal.asgi:application",
        host=host,
        port=port,
        lifespan="off",
        log_config=None,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain,
        **BOUNDS,
    )
    with suppress(KeyboardInterrupt):
        DrainingServer(config, draining.set, notice).run()


@serve.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8001, show_default=True, type=click.IntRange(1, 65535))
@_stopping(drain=30)
def gateway(host: str, port: int, notice: int, drain: int) -> None:
    """The OpenAI-compatible API. Run as many as you need."""
    _without_cluster_secrets()
    from inference.gateway import server
    from inference.source import new_gateway
    from portal.operations import pulse

    app = new_gateway()
    pulse.start_for_gateway(app.journal.statuses)
    gc.freeze()
    try:
        server.serve(app, host, port, drain, notice)
    except OSError as error:
        raise click.ClickException(f"The gateway can't listen on {host}:{port}: {error.strerror}") from None


@serve.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8002, show_default=True, type=click.IntRange(1, 65535))
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="~/.local/share/moorage/hub",
    show_default=True,
    help="For JupyterHub's own database. Losing it loses no notebook.",
)
def hub(host: str, port: int, folder: Path) -> None:
    """JupyterHub and its proxy. It reads MOORAGE_URL, MOORAGE_HUB_URL and MOORAGE_HUB_SECRET."""
    _refuse_cluster_secrets()
    if importlib.util.find_spec("jupyterhub") is None:
        raise click.ClickException("JupyterHub is not installed. Install moorage[notebooks].")
    from portal.notebooks.hub import application, options

    try:
        application.run(options.from_environment(host, port, folder.expanduser()))
    except (options.Misconfigured, OSError) as error:
        raise click.ClickException(f"The hub can't start: {error}") from None


@serve.command()
def worker() -> None:
    """Placement, sweeps and mail."""
    _without_cluster_secrets()
    from scheduling import queues

    _work(queues.CONTROL)


@serve.command()
@click.argument("cluster")
def site(cluster: str) -> None:
    """The only process that talks to CLUSTER."""
    _secrets_folder()
    _load_django()
    from scheduling import queues

    _work(queues.site(cluster))


@serve.command()
def sites() -> None:
    """A site worker for each NAME.json in MOORAGE_SECRETS_DIR, now or later."""
    from portal.site_workers import SiteWorkers

    if not (folder := _secrets_folder()).is_dir():
        raise click.ClickException(f"MOORAGE_SECRETS_DIR is {folder}, which is not a folder.")
    SiteWorkers(folder, partial(click.echo, err=True)).run()


@serve.command()
def beat() -> None:
    """The clock. It is safe to run two."""
    _without_cluster_secrets()
    from portal.celery import app
    from portal.operations import pulse

    pulse.start_for_beat()
    app.start(["--quiet", "beat"])


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": []})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run a Django management command, such as migrate."""
    from django.core.management import execute_from_command_line

    _load_django()
    execute_from_command_line(["moorage manage", *arguments])
