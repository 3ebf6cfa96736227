"""The settings that keep users' code away from the portal's cookies."""

from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from portal.notebooks.names import SHORTEST_SECRET


def check_hub(url: str, secret: str, portal_domain: str) -> None:
    if not url:
        return
    parts = urlsplit(url)
    host = parts.hostname or ""
    if parts.scheme not in ("http", "https") or not host or parts.path or parts.query:
        raise ImproperlyConfigured(
            "MOORAGE_HUB_URL must be a scheme and a host, such as https://nb.example.net"
        )
    if len(secret) < SHORTEST_SECRET:
        raise ImproperlyConfigured(f"MOORAGE_HUB_SECRET must have {SHORTEST_SECRET} characters or more")
    # A browser lets no page set a cookie for all of localhost.
    under = host.endswith(f".{portal_domain}") and portal_domain != "localhost"
    if under or f".{portal_domain}".endswith(f".{host}"):
        raise ImproperlyConfigured(
            "MOORAGE_HUB_URL needs a domain of its own, since a notebook could set cookies for the portal's"
        )
