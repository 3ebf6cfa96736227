"""JupyterHub, set up."""

import tempfile
from typing import Any
from urllib.parse import quote

from jupyterhub.app import JupyterHub
from traitlets.config import Config

from portal.notebooks import names
from portal.notebooks.hub.framing import TEMPLATES
from portal.notebooks.hub.moorage import Moorage
from portal.notebooks.hub.options import Options
from portal.notebooks.hub.passes import Passes
from portal.notebooks.hub.proxy import MoorageProxy
from portal.notebooks.hub.signing_in import MoorageAuthenticator
from portal.notebooks.hub.spawner import MoorageSpawner

OWN_CONFIG = "jupyterhub_config.py"
LONGEST_WAIT_SECONDS = 7 * 24 * 3600
# Without tokens or shares, which would outlast a sign-in.
USER_SCOPES = ["servers!user", "access:servers!user", "read:users!user", "users:activity!user"]


class Hub(JupyterHub):
    options: Options
    moorage: Moorage
    passes: Passes


def _config(options: Options, moorage: Moorage, socket: str) -> Config:
    def dress(user: Any) -> object:
        return user and moorage.known_dress(names.tenant_of(user.name))

    hub = {
        "authenticator_class": MoorageAuthenticator,
        "spawner_class": MoorageSpawner,
        "proxy_class": MoorageProxy,
        "bind_url": options.local_url,
        "hub_bind_url": f"http+unix://{quote(socket, safe='')}",
        "public_url": f"{options.url}/",
        "subdomain_host": options.url,
        "subdomain_hook": lambda name, domain, kind: f"{name}.{domain}",
        "cookie_secret": options.key("cookies"),
        "cookie_host_prefix_enabled": options.secure,
        "config_file": str(options.folder / OWN_CONFIG),
        "db_url": f"sqlite:///{options.folder}/jupyterhub.sqlite",
        "upgrade_db": True,
        "cleanup_servers": False,
        "init_spawners_timeout": 1,  # its check goes through the proxy, which starts afterwards
        "concurrent_spawn_limit": 0,  # a spawn lasts as long as its wait in the queue
        "load_roles": [{"name": "user", "scopes": USER_SCOPES}],
        "template_paths": [str(TEMPLATES)],
        "template_vars": {"dress": dress, "portal_page": names.PORTAL_PAGE},
        "log_level": "WARN",
    }
    spawner = {
        "start_timeout": LONGEST_WAIT_SECONDS,
        "poll_interval": 2,
        "apply_user_options": lambda *_: None,  # `start` reads them
        "options_from_form": lambda form: {name: form.get(name, [""])[0] for name in ("project", "profile")},
    }
    authenticator = {
        "allow_all": True,
        "auto_login": True,
        "auth_refresh_age": 1,
        "auth_refresh_strict": True,
    }
    return Config(JupyterHub=hub, Spawner=spawner, Authenticator=authenticator)


def run(options: Options) -> None:
    options.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (options.folder / OWN_CONFIG).exists():
        (options.folder / OWN_CONFIG).write_text(
            "# Your own settings for JupyterHub, which win over Moorage's.\n"
        )
    moorage = Moorage(options)
    # In /tmp, because a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="moorage-hub-", dir="/tmp") as private:
        hub = Hub.instance(config=_config(options, moorage, f"{private}/hub.sock"))
        hub.options, hub.moorage, hub.passes = options, moorage, Passes(options)
        Hub.launch_instance([])
