"""What Moorage and the hub both call things. It imports neither Django nor JupyterHub."""

BACKCHANNEL = "hub-api"  # on the operator's host
PORTAL_PAGE = "/notebooks/"
PORTAL_SIGN_IN = "/notebooks/sign-in/"
HUB_ENTER = "/hub/enter"
HUB_CALLBACK = "/hub/callback"
SHORTEST_SECRET = 32


def hub_user(tenant_slug: str, user_id: int) -> str:
    """A person in one tenant. It is also the first label of their notebook's host."""
    return f"{tenant_slug}-{user_id}"


def tenant_of(name: str) -> str:
    return name.rpartition("-")[0]


def base_url(name: str) -> str:
    return f"/user/{name}/"
