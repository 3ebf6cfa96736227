"""Where a webhook may lead."""

from ipaddress import IPv6Address, ip_address, ip_network

import httpx

from tenants.errors import Refused

GLOBAL_UNICAST = ip_network("2000::/3")  # outside it lie the ranges that wrap an IPv4 address, NAT64's too
PRIVATE = "It leads to a private address, which staff have to allow."


def is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address) and (
        address not in GLOBAL_UNICAST or address.sixtofour or address.teredo
    ):
        return False
    return address.is_global and not address.is_multicast


def check_url(url: str) -> None:
    """Only its form. Where it leads is checked at each delivery, since a name can change its address."""
    try:
        parsed = httpx.URL(url)
        parsed.raw_host.decode("ascii").encode("idna")
        usable = parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 1) < 65536
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable or any(character.isspace() for character in url):
        raise Refused("Write the URL as https://HOST/PATH.", "url")
    if parsed.userinfo:
        raise Refused("Leave the user and the password out of the URL: check the signature instead.", "url")
