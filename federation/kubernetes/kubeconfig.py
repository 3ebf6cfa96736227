"""Reading and writing kubectl's configuration."""

import base64
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from federation.kubernetes.errors import Unreachable


@dataclass(frozen=True, slots=True, kw_only=True)
class Kubeconfig:
    server: str
    authority: str = ""  # PEM; without one, the host's own authorities are trusted
    token: str = field(default="", repr=False)
    certificate: str = field(default="", repr=False)  # PEM, followed by its key

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.authority or None)
        # From Python 3.13 on, this would refuse authorities that kubectl accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.certificate:
            with tempfile.NamedTemporaryFile("w") as file:  # ssl reads a key only from a file
                file.write(self.certificate)
                file.flush()
                context.load_cert_chain(file.name)
        return context


def _named(document: dict[str, Any], kind: str, name: object) -> dict[str, Any]:
    for entry in document.get(f"{kind}s") or ():
        if entry["name"] == name:
            return dict(entry[kind])
    raise ValueError(f"it has no {kind} {name!r}" if name else "it has no current-context")


def _pem(values: dict[str, Any], key: str, folder: Path) -> str:
    if inline := values.get(f"{key}-data"):
        return base64.b64decode(inline).decode()
    return (folder / values[key]).read_text() if values.get(key) else ""


def _parse(path: Path) -> Kubeconfig:
    document = yaml.safe_load(path.read_text())
    context = _named(document, "context", document.get("current-context"))
    cluster, user = _named(document, "cluster", context["cluster"]), _named(document, "user", context["user"])
    if not cluster["server"].startswith("https://") or cluster.get("insecure-skip-tls-verify"):
        raise ValueError("its server must be https://, without insecure-skip-tls-verify")
    token = (path.parent / user["tokenFile"]).read_text() if user.get("tokenFile") else user.get("token", "")
    pair = [_pem(user, key, path.parent) for key in ("client-certificate", "client-key")]
    if not (token or all(pair)):
        raise ValueError("its user needs a token, or a client certificate and key. No plugin is run")
    config = Kubeconfig(
        server=cluster["server"].rstrip("/"),
        authority=_pem(cluster, "certificate-authority", path.parent),
        token=token.strip(),
        certificate="\n".join(pair) if all(pair) else "",
    )
    config.tls()
    return config


def read_kubeconfig(path: Path) -> Kubeconfig:
    """Of its current context."""
    try:
        return _parse(path)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):  # YAML's own message would quote a secret
        raise Unreachable(f"{path} is not a kubeconfig. Check it with: kubectl config view") from None
    except (OSError, ValueError) as error:
        raise Unreachable(f"The kubeconfig {path} can't be used: {error}.") from None


def write_kubeconfig(name: str, config: Kubeconfig, namespaces: Sequence[str]) -> str:
    """With a context for each namespace, of which the first is current."""
    cluster = {"server": config.server}
    if config.authority:
        cluster["certificate-authority-data"] = base64.b64encode(config.authority.encode()).decode()
    contexts = [
        {"name": f"{name}/{space}", "context": {"cluster": name, "user": name, "namespace": space}}
        for space in namespaces
    ]
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": config.token}}],
        "contexts": contexts,
        "current-context": contexts[0]["name"],
    }
    return yaml.safe_dump(document, sort_keys=False)
