"""Where a provider's endpoints are, by its own account."""

import hashlib
from dataclasses import dataclass

from django.core.cache import cache

from tenants.errors import Unavailable
from tenants.identity.claims import text
from tenants.identity.fetching import fetch, origin
from tenants.models.identities import Provider

KEPT_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Endpoints:
    authorization: str
    token: str
    keys: str
    userinfo: str  # empty if it has none that may be asked
    secret_in_body: bool


def _ask(provider: Provider) -> Endpoints:
    document = fetch("GET", f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration")
    if document.get("issuer") != provider.issuer:
        named = text(document.get("issuer"))[:300]
        raise Unavailable(f"The provider calls itself {named!r}, but is set up as {provider.issuer!r}.")
    # The tenant writes this document, so it must not be able to aim the server at other hosts.
    allowed = {origin(provider.issuer), *(origin(f"https://{host}") for host in provider.other_hosts)} - {""}
    for name in ("token_endpoint", "jwks_uri"):
        if origin(document.get(name)) not in allowed:
            raise Unavailable(
                f"The provider's {name}, {text(document.get(name))[:300]!r}, is neither at its issuer "
                "nor at one of its other hosts."
            )
    if not origin(document.get("authorization_endpoint")):
        raise Unavailable("The provider's authorization_endpoint is not an https address.")
    userinfo, methods = (
        document.get("userinfo_endpoint"),
        document.get("token_endpoint_auth_methods_supported"),
    )
    return Endpoints(
        authorization=document["authorization_endpoint"],
        token=document["token_endpoint"],
        keys=document["jwks_uri"],
        userinfo=str(userinfo) if origin(userinfo) in allowed else "",
        secret_in_body=isinstance(methods, list) and "client_secret_post" in methods,
    )


def discover(provider: Provider, *, fresh: bool = False) -> Endpoints:
    key = "provider:" + hashlib.sha256(repr([provider.issuer, provider.other_hosts]).encode()).hexdigest()
    endpoints = None if fresh else cache.get(key)
    if endpoints is None:
        endpoints = _ask(provider)
        cache.set(key, endpoints, KEPT_SECONDS)
    return endpoints
