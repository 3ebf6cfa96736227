"""Reading people from Authentik's API. Anything short of a whole answer raises."""

import time
from dataclasses import dataclass
from typing import Any

from tenants.errors import Unavailable
from tenants.identity.claims import Values, text, values_of
from tenants.identity.fetching import fetch, origin
from tenants.identity.secrets import secret_of
from tenants.models.identities import Provider

PAGE_SIZE = 500  # Authentik gives fewer if its own limit is lower
MOST_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Entry:
    subject: str
    active: bool
    values: Values


def _get(provider: Provider, path: str, **query: object) -> dict[str, Any]:
    base = provider.api_url.rstrip("/") or f"{origin(provider.issuer)}/api/v3"
    headers = {"Authorization": f"Bearer {secret_of(provider, 'api_token')}"}
    return fetch("GET", f"{base}/core/users/{path}", params=query, headers=headers)


def _entry(provider: Provider, user: object) -> Entry:
    if not isinstance(user, dict) or not isinstance(user.get("is_active"), bool):
        raise Unavailable("Authentik listed a user without saying whether they are active.")
    if provider.subject_field not in user:
        raise Unavailable(f"Authentik listed a user without their {provider.subject_field}.")
    groups, values = user.get("groups_obj"), {}
    if isinstance(groups, list) and all(isinstance(group, dict) and "name" in group for group in groups):
        values = values_of({"groups": [group["name"] for group in groups]}, ["groups"])
    return Entry(text(user[provider.subject_field]), user["is_active"], values)


def read_one(provider: Provider, number: int) -> Entry:
    return _entry(provider, _get(provider, f"{number}/"))


def read_everyone(provider: Provider) -> list[Entry]:
    deadline, page = time.monotonic() + MOST_SECONDS, 1
    entries: dict[str, Entry] = {}
    counts = set()
    while page:
        answer = _get(
            provider, "", page=page, page_size=PAGE_SIZE, ordering="username", include_groups="true"
        )
        paging, users = answer.get("pagination"), answer.get("results")
        if not isinstance(paging, dict) or not isinstance(users, list) or not users:
            raise Unavailable(f"Page {page} of Authentik's users is empty.")
        for user in users:
            entry = _entry(provider, user)
            entries[text(user.get("pk"))] = entry
        counts.add(text(paging.get("count")))
        page = page + 1 if paging.get("next") else 0
        if time.monotonic() > deadline:
            raise Unavailable(f"Authentik's users were not read within {MOST_SECONDS} seconds.")
    # Someone who is added or deleted meanwhile shifts the pages, and another may fall between two.
    if counts != {str(len(entries))}:
        raise Unavailable("Authentik listed another number of users than it counted.")
    return list(entries.values())
