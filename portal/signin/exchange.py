"""The authorization code flow. mozilla-django-oidc drives it, with one provider's settings.

The library checks neither issuer nor audience, and follows redirects, so those parts are replaced.
"""

import logging
from typing import Any
from urllib.parse import quote_plus

import jwt
from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest, HttpResponseRedirect
from mozilla_django_oidc.auth import OIDCAuthenticationBackend
from mozilla_django_oidc.views import OIDCAuthenticationRequestView

from tenants.errors import Forbidden, Unavailable
from tenants.identity.claims import Claims, text
from tenants.identity.discovery import discover
from tenants.identity.fetching import fetch
from tenants.identity.secrets import secret_of
from tenants.models.identities import Provider

log = logging.getLogger(__name__)

STATES = "oidc_states"
# None that is signed with the client secret, or not at all.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
CLOCK_SECONDS = 60


class BadToken(Forbidden):
    def __init__(self, why: object) -> None:
        super().__init__(f"The provider's ID token was refused: {text(str(why))[:200].rstrip('.')}.")


class Configured:
    """Answers the library's questions about Django's settings from a provider's row."""

    def __init__(self, provider: Provider) -> None:
        self.provider, self.endpoints = provider, discover(provider)
        self.settings = {
            "OIDC_OP_AUTHORIZATION_ENDPOINT": self.endpoints.authorization,
            "OIDC_OP_TOKEN_ENDPOINT": self.endpoints.token,
            "OIDC_OP_USER_ENDPOINT": self.endpoints.userinfo,
            "OIDC_OP_JWKS_ENDPOINT": self.endpoints.keys,
            "OIDC_RP_CLIENT_ID": provider.client_id,
            "OIDC_RP_CLIENT_SECRET": secret_of(provider, "client_secret"),
            "OIDC_RP_SCOPES": provider.scopes,
            "OIDC_RP_SIGN_ALGO": "RS256",  # which makes it look for a published key, of any of ALGORITHMS
            "OIDC_USE_NONCE": True,
            "OIDC_USE_PKCE": True,
            "OIDC_PKCE_CODE_CHALLENGE_METHOD": "S256",
            # It can reverse only a route without parameters. The provider's own address replaces this.
            "OIDC_AUTHENTICATION_CALLBACK_URL": "account_login",
        }
        super().__init__()

    def get_settings(self, name: str, default: object = None) -> Any:
        return self.settings.get(name, default)


class Departure(Configured, OIDCAuthenticationRequestView):
    def get_extra_params(self, request: HttpRequest) -> dict[str, str]:
        return {"redirect_uri": request.build_absolute_uri(self.provider.callback_path)}

    def redirect(self, request: HttpRequest) -> HttpResponseRedirect:
        before = set(request.session.get(STATES, ()))
        url = self.get(request).url
        (state,) = request.session[STATES].keys() - before
        request.session[STATES][state] |= {
            "provider": self.provider.pk,
            "next": request.session.pop("oidc_login_next") or "",
        }
        endpoint = self.endpoints.authorization
        # The library would begin a second query after one that the endpoint has.
        return HttpResponseRedirect(f"{endpoint}&{url[len(endpoint) + 1 :]}" if "?" in endpoint else url)


class Exchange(Configured, OIDCAuthenticationBackend):
    def claims(self, request: HttpRequest, begun: dict[str, Any]) -> Claims:
        """Redeem the request's code, and return what the provider says of the person."""
        try:
            return self.authenticate(request, nonce=begun["nonce"], code_verifier=begun["code_verifier"])
        except (jwt.PyJWTError, SuspiciousOperation, ValueError, TypeError, RecursionError) as error:
            raise BadToken(error) from None

    def get_token(self, payload: dict[str, str]) -> dict[str, Any]:
        payload["redirect_uri"] = self.request.build_absolute_uri(self.provider.callback_path)
        secret, basic = payload.pop("client_secret"), None
        if secret and self.endpoints.secret_in_body:
            payload["client_secret"] = secret
        elif secret:
            basic = (quote_plus(payload.pop("client_id")), quote_plus(secret))
        tokens = fetch("POST", self.endpoints.token, data=payload, auth=basic)
        if not isinstance(tokens.get("id_token"), str):
            raise BadToken("it sent none")
        return tokens

    def retrieve_matching_jwk(self, token: str) -> list[jwt.PyJWK]:
        """Fetched each time, so a key that was withdrawn is never believed."""
        header = jwt.get_unverified_header(token)
        algorithm = header.get("alg")
        if algorithm not in ALGORITHMS:
            raise BadToken(f"its algorithm is {algorithm}, and it must be signed with a published key")
        published, keys = fetch("GET", self.endpoints.keys).get("keys"), []
        for key in published if isinstance(published, list) else ():
            if (
                isinstance(key, dict)
                and header.get("kid") in (None, key.get("kid"))
                and (key.get("alg", algorithm), key.get("use", "sig")) == (algorithm, "sig")
            ):
                try:
                    keys.append(jwt.PyJWK(key, algorithm))
                except (jwt.PyJWTError, KeyError):
                    continue  # of another type
        return keys

    def get_payload_data(self, token: str, keys: list[jwt.PyJWK]) -> dict[str, Any]:
        client = self.provider.client_id
        for key in keys:
            try:
                payload = jwt.decode(
                    token,
                    key,
                    algorithms=ALGORITHMS,
                    issuer=[self.provider.issuer],
                    audience=client,
                    leeway=CLOCK_SECONDS,
                    options={"require": ["iss", "sub", "aud", "exp", "iat", "nonce"]},
                )
            except jwt.InvalidSignatureError:
                continue
            alone = payload["aud"] in (client, [client])
            if payload.get("azp", client if alone else None) != client:
                raise BadToken("it was issued to another client")
            return payload
        raise BadToken("its signature is by none of the provider's keys")

    def get_userinfo(self, access_token: object, id_token: str, payload: dict[str, Any]) -> dict[str, Any]:
        if not self.endpoints.userinfo or not text(access_token):
            return {}
        try:
            more = fetch("GET", self.endpoints.userinfo, headers={"Authorization": f"Bearer {access_token}"})
        except Unavailable as error:
            log.warning("%s gave no userinfo, so only its ID token counts: %s", self.provider, error)
            return {}
        if more.get("sub") != payload["sub"]:
            raise BadToken("its userinfo is about someone else")
        return more

    def get_or_create_user(self, access_token: object, id_token: str, payload: dict[str, Any]) -> Claims:
        """Only the claims. The library would find a user by their address."""
        more = self.get_userinfo(access_token, id_token, payload)
        if "email" in payload and more.get("email") != payload["email"]:
            more.pop("email_verified", None)  # it is about the other address
        return more | payload
