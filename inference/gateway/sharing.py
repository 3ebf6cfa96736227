"""What a tenant may not ask of an engine that serves others too, or runs under the operator's account."""

from hashlib import blake2b

from inference.gateway.directory import LLAMA_CPP, Account, Route
from inference.gateway.inquiries import Document, attachments
from inference.gateway.refusals import Refusal, invalid

QUEUE_JUMPING = ("id_slot", "priority")


def _names_a_place(part: Document) -> bool:
    urls = (
        value.get("url") if type(value) is dict else value for name, value in part.items() if "url" in name
    )
    return any(type(url) is str and url and not url.startswith("data:") for url in urls)


def check_regions(route: Route, account: Account) -> None:
    if account.regions is not None and not route.regions <= account.regions:
        allowed = " or ".join(sorted(account.regions))
        message = f"{route.name} may answer outside {allowed}, where the project's data has to stay."
        raise Refusal(403, "outside_region", message, param="model")


def confine(document: Document, route: Route, tenant: int, salt: bytes) -> None:
    """For a route with an `engine`. One at a URL is its owner's to configure."""
    if not route.fetches_media:
        # It would be fetched from inside the cluster, as the operator's user.
        for field in ("messages", "input"):
            if any(map(_names_a_place, attachments(document.get(field)))):
                raise invalid(field, f"{route.name} fetches nothing. Send an image or a file as a data: URL.")
    if route.public or len(route.tenants) > 1:
        for field in QUEUE_JUMPING:
            document.pop(field, None)
        # How much of a prompt was cached tells whether somebody else has just sent the same words.
        if route.engine == LLAMA_CPP:
            document["cache_prompt"] = False
        else:
            theirs = f"{tenant} {document.get('cache_salt', '')!s:.200}".encode()
            document["cache_salt"] = blake2b(theirs, digest_size=32, key=salt).hexdigest()
