"""What Moorage needs around it: its settings, the proxy, DNS, certificates, mail and a folder."""

import os
import shutil
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from django.conf import settings
from django.core import mail

from portal.operations.doctor.findings import Finding, State, failed, ok, warning, words
from tenants.models import Tenant

ANSWER_SECONDS = 5
RENEW_DAYS = 14
AT_ONCE = 16
LEAST_FREE_BYTES = 1e9


def configuration() -> Iterator[Finding]:
    if settings.DEBUG:
        yield failed("settings", "Debug pages show settings to anyone.", "Unset MOORAGE_DEBUG.")
    if not settings.URL_BASE.startswith("https://"):
        mend = "Put a proxy with TLS in front, and begin MOORAGE_URL_BASE with https://."
        yield warning("settings", "Passwords and tokens travel in the clear.", mend)
    if not settings.STAFF_MFA:
        yield warning("settings", "Staff sign in with a password alone.", "Unset MOORAGE_STAFF_MFA.")
    if not settings.METRICS_TOKEN:
        yield warning("settings", "Metrics are off, so no alert can fire.", "Set MOORAGE_METRICS_TOKEN.")


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def reach(check: str, url: str, expected: int, mend: str) -> Finding:
    """As a client would, through DNS, the proxy and its certificate."""
    try:
        with (
            httpx.Client(timeout=ANSWER_SECONDS, trust_env=False, verify=_tls()) as client,
            client.stream("GET", url) as response,
        ):
            secured = response.extensions["network_stream"].get_extra_info("ssl_object")
            ends = ssl.cert_time_to_seconds(secured.getpeercert()["notAfter"]) if secured else None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            mend = "Give the proxy a valid certificate for it. For a private authority, set SSL_CERT_FILE."
        return failed(check, f"{url}: {words(error)}", mend)
    if response.status_code != expected:
        return failed(check, f"{url} answers {response.status_code}, and not {expected}.", mend)
    if ends and (days := (ends - time.time()) / 86400) < RENEW_DAYS:
        detail = f"The certificate of {urlsplit(url).hostname} ends in {days:.0f} days."
        return warning(check, detail, "Renew it, or find in the proxy's log why it wasn't renewed.")
    return ok(check, f"{url} answers.")


def addresses() -> Iterator[Finding]:
    mend = "See that the name leads to the proxy, and the proxy to a web process that is ready."
    yield reach("web address", f"{settings.URL_BASE}/readyz", 200, mend)
    # Only a gateway that can serve refuses a missing key with 401.
    mend = "Have the proxy send /v1/ to a gateway that is ready, or correct MOORAGE_GATEWAY_URL."
    yield reach("gateway address", f"{settings.GATEWAY_URL}/models", 401, mend)
    if settings.HUB_URL:
        mend = "Start `moorage serve hub`, and have the proxy send MOORAGE_HUB_URL's host to it."
        yield reach("hub address", _resolvable(f"{settings.HUB_URL}/hub/health"), 200, mend)


def _resolvable(url: str) -> str:
    """Browsers take every name under localhost for the loopback, and many resolvers don't."""
    host = urlsplit(url).hostname or ""
    return url.replace(host, "localhost", 1) if host.endswith(".localhost") else url


def _custom_domain(tenant: Tenant) -> Finding:
    mend = f"Have {tenant.slug} point it at the proxy, or take it off the tenant."
    found = reach(f"domain {tenant.domain}", f"{tenant.portal_url}/livez", 200, mend)
    # The tenant's own DNS is not the operator's failure, and its other address still works.
    return warning(found.check, found.detail, found.mend) if found.state is State.FAILED else found


def portals() -> Iterator[Finding]:
    tenants = Tenant.objects.exclude(state=Tenant.State.OFFBOARDED)
    if tenant := tenants.first():
        mend = f"Point *.{settings.DOMAIN} at the proxy, and give it a wildcard certificate."
        yield reach("portals' addresses", _resolvable(f"{tenant.home_url}/livez"), 200, mend)
    with ThreadPoolExecutor(AT_ONCE) as threads:
        yield from threads.map(_custom_domain, list(tenants.exclude(domain="")))


def mail_server() -> Iterator[Finding]:
    if "smtp" not in settings.EMAIL_BACKEND:
        yield warning("mail", "It is not sent to anyone.", "Set MOORAGE_EMAIL_URL to an SMTP server.")
        return
    server = f"{settings.EMAIL_HOST}:{settings.EMAIL_PORT}"
    try:
        with mail.get_connection(timeout=ANSWER_SECONDS):
            pass
    except OSError as error:
        mend = "Start the mail server, or correct MOORAGE_EMAIL_URL. Invitations wait until then."
        yield failed("mail", f"{server}: {words(error)}", mend)
    else:
        yield ok("mail", f"{server} takes the connection and the login. No mail was sent.")


def exports_folder() -> Iterator[Finding]:
    if not settings.EXPORTS_DIR:
        return
    wanted = Path(settings.EXPORTS_DIR).absolute()  # a worker makes it when it is first needed
    folder = next(path for path in (wanted, *wanted.parents) if os.path.exists(path))
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        mend = f"Where workers run, make {wanted} and let their user write to it."
        yield warning("exports", f"{folder} is not a folder that this user can write to.", mend)
    elif (free := shutil.disk_usage(folder).free) < LEAST_FREE_BYTES:
        yield warning("exports", f"{folder} has {free / 1e6:,.0f} MB free.", "Move old exports away.")
    else:
        yield ok("exports", f"{folder} has {free / 1e9:,.0f} GB free.")
