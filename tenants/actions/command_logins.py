"""Signing the command in through a browser, after the device flow of RFC 8628.

The command holds a secret, the person confirms its short code, and the token is made only when it is fetched.
"""

import secrets
from dataclasses import dataclass, replace

from django.core.cache import cache

from tenants.access import Actor
from tenants.actions.tokens import create_token
from tenants.errors import Forbidden, NotFound
from tenants.models import Tenant, Token, User
from tenants.sealing import digest_of

VALID_SECONDS = 600
LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # none spells a word, or looks like a digit
LENGTH = 8


@dataclass(frozen=True, slots=True)
class CommandLogin:
    code: str
    digest: str
    machine: str  # as the command says
    address: str  # as the server saw it
    user_id: int | None = None
    refused: bool = False


def _key(tenant: Tenant | None, code: str) -> str:
    letters = "".join(letter for letter in code[:40].upper() if letter in LETTERS)
    return f"command-login:{tenant.pk if tenant else 0}:{letters}"


def begin_login(tenant: Tenant | None, machine: str, address: str) -> tuple[str, str]:
    """Returns the code to confirm, and the secret with which to fetch the token."""
    while True:
        letters = "".join(secrets.choice(LETTERS) for _ in range(LENGTH))
        code = f"{letters[:4]}-{letters[4:]}"
        secret = f"{code}.{secrets.token_urlsafe(32)}"
        if cache.add(
            _key(tenant, code), CommandLogin(code, digest_of(secret), machine, address), VALID_SECONDS
        ):
            return code, secret


def waiting_login(tenant: Tenant | None, code: str) -> CommandLogin | None:
    login = cache.get(_key(tenant, code))
    return login if login and login.user_id is None else None


def answer_login(actor: Actor, code: str, *, allow: bool) -> None:
    login = waiting_login(actor.tenant, code)
    if login is None or actor.user is None:
        raise NotFound("That code is unknown, or has expired. Run moorage login again.", "code")
    answered = replace(login, user_id=actor.user.pk, refused=not allow)
    cache.set(_key(actor.tenant, code), answered, VALID_SECONDS)


def fetch_token(tenant: Tenant | None, secret: str) -> tuple[Token, str] | None:
    """None while nobody has answered."""
    key = _key(tenant, secret.partition(".")[0])
    login = cache.get(key)
    known = login is not None and secrets.compare_digest(login.digest, digest_of(secret))
    if known and login.user_id is None:
        return None
    if not known or not cache.delete(key):
        raise NotFound("The sign-in has expired. Run moorage login again.")
    user = User.objects.get(pk=login.user_id)
    actor = Actor.member(user, tenant) if tenant else Actor.staff(user)
    if login.refused or actor is None:
        raise Forbidden("The sign-in was refused in the browser.")
    with actor.scope():
        return create_token(actor, user, tenant, name=f"moorage login on {login.machine}"[:100])
