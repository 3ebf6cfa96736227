"""What stands in front of Django in the web process. Probes and scrapes are neither counted nor logged."""

from portal.health import Application, Probes
from portal.operations.metrics import Metrics
from portal.operations.tracing import Traced


def for_http(application: Application) -> Application:
    return Metrics(Probes(Traced(application)))


def for_sockets(application: Application) -> Application:
    return Traced(application)
