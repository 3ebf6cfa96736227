"""Reading a provider's claims. Any of them may be missing, or of any type."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tenants.errors import Refused
from tenants.models.identities import Provider

Claims = Mapping[str, object]
Values = dict[str, list[str]]

NOT_TEXT = re.compile("[\0-\x1f\x7f\ud800-\udfff]")
MOST_SUBJECT = 255


@dataclass(frozen=True, slots=True)
class Person:
    """Who a provider says has signed in."""

    subject: str
    email: str
    verified: bool  # the provider has checked the address
    name: str
    unix_name: str
    unix_uid: str
    values: Values
    asked_at: float  # when the sign-in began


def find(claims: Claims, path: str) -> object:
    """A dot goes into an object, unless it is part of a name, as in https://example.org/groups."""
    if path in claims:
        return claims[path]
    for name, inner in claims.items():
        if path.startswith(f"{name}.") and isinstance(inner, Mapping):
            found = find(inner, path[len(name) + 1 :])
            if found is not None:
                return found
    return None


def text(value: object) -> str:
    """Empty unless it is one printable value."""
    if isinstance(value, list) and len(value) == 1:  # as directories give their attributes
        (value,) = value
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int) and not NOT_TEXT.search(str(value)) else ""


def _left_out(claims: Claims, path: str) -> bool:
    """Past 200 groups, Entra says where they can be found instead of listing them."""
    elsewhere = claims.get("_claim_names")
    return (isinstance(elsewhere, Mapping) and path in elsewhere) or (
        path == "groups" and bool(claims.get("hasgroups"))
    )


def values_of(claims: Claims, paths: Iterable[str]) -> Values:
    """Only the claims that are there. An empty list is there, and says that the person has none."""
    values = {}
    for path in paths:
        found = find(claims, path)
        if isinstance(found, list | str | int) and not _left_out(claims, path):
            values[path] = sorted(set(map(text, found if isinstance(found, list) else [found])) - {""})
    return values


def watched(provider: Provider) -> set[str]:
    return {provider.groups_claim, *provider.rules.exclude(claim="").values_list("claim", flat=True)}


def subject_in(value: object) -> str:
    if not isinstance(value, str) or not text(value) or len(value) > MOST_SUBJECT:
        raise Refused(f"The subject must be text of 1 to {MOST_SUBJECT} characters.")
    return value


def read_person(provider: Provider, claims: Claims, asked_at: float) -> Person:
    email = text(find(claims, provider.email_claim)).strip()
    # Entra has no email_verified. Its xms_edov says that the address is in a domain of the directory's.
    checked = text(claims.get("xms_edov" if provider.kind == Provider.Kind.ENTRA else "email_verified"))
    verified = checked.lower() in ("true", "1") and email == text(claims.get("email")).strip()
    if not email and provider.kind == Provider.Kind.ENTRA:
        email, verified = text(claims.get("preferred_username")).strip(), False
    return Person(
        subject=subject_in(claims.get("sub")),
        # Only ASCII, because lowering the case of other letters can make someone else's address.
        email=email.lower() if email.isascii() else "",
        verified=verified,
        name=text(claims.get("name")).strip()[:150],
        unix_name=text(find(claims, provider.unix_name_claim)) if provider.unix_name_claim else "",
        unix_uid=text(find(claims, provider.unix_uid_claim)) if provider.unix_uid_claim else "",
        values=values_of(claims, watched(provider)),
        asked_at=asked_at,
    )
