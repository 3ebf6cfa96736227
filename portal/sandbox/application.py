"""Moorage's own processes."""

import hashlib
import hmac
import http.client
import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from portal.sandbox import programs
from portal.sandbox.bmc.service import SECRET, Bmc
from portal.sandbox.cluster import Cluster
from portal.sandbox.files import make_folder, write_file
from portal.sandbox.ports import HOST
from portal.sandbox.service import Service

# Whatever the person's shell has set for another site, cluster or database must not reach the sandbox.
NOT_INHERITED = ("MOORAGE_", "DJANGO_", "CELERY_", "SLURM", "SBATCH_", "SQUEUE_", "SACCT", "PG")

# No slug holds an underscore, so this is neither a tenant's host nor under one.
HUB_HOST = "notebooks_hub.localhost"

SHORT_WAITS = {
    "MOORAGE_POLL_SECONDS": "1",
    "MOORAGE_METER_SECONDS": "5",
    "MOORAGE_RECONCILE_SECONDS": "10",
    "MOORAGE_LOST_SECONDS": "20",
    "MOORAGE_BMC_SECONDS": "5",
    "MOORAGE_GPU_SECONDS": "5",
    "MOORAGE_MOVE_SAVE_SECONDS": "20",
    "MOORAGE_MOVE_COOL_DOWN_SECONDS": "60",
    "MOORAGE_SLURM_TIMEOUT": "15",
}


def settings(root: Path, port: int, secret_key: str, database_url: str, redis_url: str) -> dict[str, str]:
    return {
        "MOORAGE_SECRET_KEY": secret_key,
        "MOORAGE_DATABASE_URL": database_url,
        "MOORAGE_REDIS_URL": redis_url,
        "MOORAGE_URL_BASE": f"http://localhost:{port}",
        "MOORAGE_GATEWAY_URL": f"http://{HOST}:{port + 1}/v1",
        "MOORAGE_ALLOWED_HOSTS": HOST,
        # django-environ drops the slash after the empty host, so an absolute path makes four.
        "MOORAGE_EMAIL_URL": f"filemail:///{root}/mail",
        "MOORAGE_EXPORTS_DIR": str(root / "exports"),
        "MOORAGE_STAFF_MFA": "false",
        **SHORT_WAITS,
    }


def hub_settings(port: int, secret_key: str) -> dict[str, str]:
    """What the hub and Moorage both know."""
    return {
        "MOORAGE_HUB_URL": f"http://{HUB_HOST}:{port}",
        "MOORAGE_HUB_SECRET": hmac.new(secret_key.encode(), b"hub", hashlib.sha256).hexdigest(),
    }


def notebook_command(root: Path) -> str:
    """This Python's JupyterLab, which is kept away from the person's own Jupyter settings and history."""
    folders = {"JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data", "IPYTHONDIR": "ipython"}
    variables = [f"{name}={root}/jupyter/{folder}" for name, folder in folders.items()]
    return shlex.join(["env", *variables, sys.executable, "-P", "-m", "jupyterlab"])


class Process(Service):
    """One of Moorage's modules, run by this same Python."""

    stop_seconds = 10.0

    def __init__(
        self,
        root: Path,
        name: str,
        arguments: Sequence[str],
        settings: Mapping[str, str],
        listens_on: Sequence[int] = (),
    ) -> None:
        super().__init__(root, name, listens_on)
        self.command = [sys.executable, "-P", "-m", *arguments]
        self.settings = settings

    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
        return {**inherited, "PATH": programs.search_path(), "PYTHONUNBUFFERED": "1", **self.settings}

    def launch(self) -> None:
        self.spawn(self.command)


class Server(Process):
    """The web server or the gateway."""

    def __init__(
        self, root: Path, name: str, port: int, settings: Mapping[str, str], stores: Sequence[Service]
    ) -> None:
        self.stores = stores
        arguments = ["portal.cli", "serve", name, "--host", HOST, "--port", str(port)]
        super().__init__(root, name, arguments, settings, [port])

    def environment(self) -> dict[str, str]:
        keys = {name: value for name, value in os.environ.items() if name.startswith("MOORAGE_ENGINE_KEY_")}
        return {**super().environment(), **(keys if self.name == "gateway" else {})}

    def is_ready(self) -> bool:
        if not all(store.is_running() for store in self.stores):
            # In a drill it may be started before them, and can't be healthy yet.
            return super().is_ready()
        connection = http.client.HTTPConnection(HOST, self.ports[0], timeout=10)
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()


class Hub(Process):
    """JupyterHub, which is given no way to the database."""

    def __init__(self, root: Path, port: int, web_port: int, shared: Mapping[str, str]) -> None:
        self.url = shared["MOORAGE_HUB_URL"]
        where = ["--host", HOST, "--port", str(port), "--dir", str(root / "hub")]
        settings = {**shared, "MOORAGE_URL": f"http://{HOST}:{web_port}"}
        super().__init__(root, "hub", ["portal.cli", "serve", "hub", *where], settings, [port])


class SiteWorker(Process):
    """The only process that is told how to reach its cluster."""

    def __init__(self, root: Path, cluster: Cluster, bmc: Bmc, settings: Mapping[str, str]) -> None:
        self.bmc = bmc
        self.cluster = cluster
        self.secrets = root / "secrets" / cluster.name
        arguments = ["portal.cli", "serve", "site", cluster.name]
        super().__init__(
            root, f"site-{cluster.name}", arguments, {**settings, "MOORAGE_SECRETS_DIR": str(self.secrets)}
        )

    def launch(self) -> None:
        make_folder(self.secrets, 0o700)
        write_file(self.secrets / f"{self.cluster.name}.json", json.dumps(self.cluster.access), 0o600)
        logins = make_folder(self.secrets / "bmc", 0o700)
        write_file(logins / f"{SECRET}.json", json.dumps(self.bmc.login), 0o600)
        super().launch()


class JoinedSites(Process):
    """The site workers of clusters that are adopted or deployed into the sandbox."""

    def __init__(self, root: Path, settings: Mapping[str, str]) -> None:
        self.secrets = root / "secrets" / "joined"
        given = {**settings, "MOORAGE_SECRETS_DIR": str(self.secrets)}
        super().__init__(root, "sites", ["portal.cli", "serve", "sites"], given)

    def launch(self) -> None:
        make_folder(self.secrets, 0o700)
        super().launch()
