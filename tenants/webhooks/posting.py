"""One try at one delivery, signed as Standard Webhooks lays down."""

import asyncio
import hashlib
import hmac
import socket
import ssl
import time
from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cache

import httpx

from tenants.webhooks.addresses import PRIVATE, is_public

SECRET_PREFIX = "whsec_"
TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Target:
    url: str
    secret: str
    allow_private: bool


@dataclass(frozen=True, slots=True)
class Outcome:
    result: str
    status: int = 0

    @property
    def delivered(self) -> bool:
        return 200 <= self.status < 300


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()


def signed_headers(secret: str, event_id: str, body: bytes) -> dict[str, str]:
    timestamp, key = str(int(time.time())), b64decode(secret.removeprefix(SECRET_PREFIX))
    signature = hmac.digest(key, f"{event_id}.{timestamp}.".encode() + body, hashlib.sha256)
    return {
        "Content-Type": "application/json",
        "User-Agent": "Moorage",
        "webhook-id": event_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


async def _post(target: Target, event_id: str, body: bytes) -> Outcome:
    url = httpx.URL(target.url)
    name = url.raw_host.decode()
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not target.allow_private and not all(map(is_public, addresses)):
        return Outcome(PRIVATE)
    if not target.allow_private and url.scheme != "https":
        return Outcome("It is plain HTTP, which staff have to allow.")
    headers = signed_headers(target.secret, event_id, body) | {"Host": url.netloc.decode()}
    async with httpx.AsyncClient(verify=_trust(), trust_env=False, timeout=None) as client:
        # To the very address that was checked: a second look-up could give another.
        for address in addresses:
            pinned, options = url.copy_with(host=address), {"sni_hostname": name}
            try:
                async with client.stream(
                    "POST", pinned, content=body, headers=headers, extensions=options
                ) as answer:
                    return Outcome(f"It answered {answer.status_code}.", answer.status_code)
            except httpx.ConnectError as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    return Outcome("Its certificate can't be verified.")
    return Outcome("It can't be connected to.")


async def post(target: Target, event_id: str, body: bytes) -> Outcome:
    """No redirect is followed, and nothing of the answer is kept but its status."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await _post(target, event_id, body)
    except TimeoutError:
        return Outcome(f"It did not answer within {TIMEOUT_SECONDS:g} s.")
    except socket.gaierror:
        return Outcome("Its host's name is unknown.")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError):
        return Outcome("It did not answer in HTTP.")
