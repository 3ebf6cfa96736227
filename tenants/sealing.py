"""How secrets are stored: encrypted if they have to be read again, and otherwise hashed."""

import hashlib
from base64 import urlsafe_b64encode

from cryptography.fernet import Fernet, MultiFernet
from django.conf import settings
from django.utils.crypto import salted_hmac


def _id_of(key: str) -> str:
    return salted_hmac("moorage.key_id", "", key, algorithm="sha256").hexdigest()[:12]


def current_key_id() -> str:
    """Tells keys apart, and gives none away."""
    return _id_of(settings.SECRET_KEY)


def known_keys() -> dict[str, str]:
    """By id, the current one first."""
    return {_id_of(key): key for key in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)}


def _cipher(*, fallbacks: bool = True) -> MultiFernet:
    secrets = [settings.SECRET_KEY, *(settings.SECRET_KEY_FALLBACKS if fallbacks else ())]
    keys = (salted_hmac("moorage.sealing", "", secret, algorithm="sha256").digest() for secret in secrets)
    return MultiFernet([Fernet(urlsafe_b64encode(key)) for key in keys])


def seal(text: str) -> str:
    return _cipher().encrypt(text.encode()).decode()


def unseal(sealed: str, *, fallbacks: bool = True) -> str:
    return _cipher(fallbacks=fallbacks).decrypt(sealed).decode()


def digest_of(secret: str) -> str:
    # Each is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
