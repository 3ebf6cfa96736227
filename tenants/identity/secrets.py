"""A provider's secrets. The web process needs them, so they are in the database, encrypted."""

from cryptography.fernet import InvalidToken

from tenants.errors import Unavailable
from tenants.models.identities import Provider
from tenants.sealing import unseal

SECRETS = ("client_secret", "webhook_secret", "api_token")


def secret_of(provider: Provider, name: str) -> str:
    """Empty if it has none."""
    sealed = getattr(provider, f"sealed_{name}")
    try:
        return sealed and unseal(sealed)
    except InvalidToken:
        raise Unavailable(
            f"The provider's {name} was saved under another MOORAGE_SECRET_KEY. Staff must set it again."
        ) from None


def secrets_held(provider: Provider) -> list[str]:
    return [name for name in SECRETS if getattr(provider, f"sealed_{name}")]
