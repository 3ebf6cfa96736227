"""Turning a machine's row into its BMC's driver. This works only in a process that holds the secret."""

import re
import threading
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from django.conf import settings

from federation.hardware.access import Access, Address, Login, parse_fingerprint
from federation.hardware.bmc import Bmc, Declined
from federation.hardware.drivers import open_bmc
from federation.models import Cluster, Machine

_lock = threading.Lock()
# By cluster and machine. Drivers are kept, so that polls and commands share one session.
_open: dict[tuple[int, int], tuple[Access, Bmc]] = {}


def _login(name: str) -> Login:
    if not settings.SECRETS_DIR:
        raise Declined("This process holds no BMC logins: MOORAGE_SECRETS_DIR is not set.")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise Declined("It has no BMC secret. Name the file that has its login.")
    path = Path(settings.SECRETS_DIR) / "bmc" / f"{name}.json"
    try:
        return Login.from_json(path.read_bytes())
    except OSError as error:
        raise Declined(f"The secret file bmc/{path.name} can't be read: {error.strerror}.") from None
    except ValueError as error:
        raise Declined(f"The secret file bmc/{path.name} can't be used: {error}.") from None


def _close(keys: Iterable[tuple[int, int]]) -> list[threading.Thread]:
    threads = [threading.Thread(target=_open.pop(key)[1].close, daemon=True) for key in list(keys)]
    for thread in threads:
        thread.start()
    return threads


def bmc_of(machine: Machine) -> Bmc:
    """The secret file is read each time, so a new password needs no restart."""
    address, pin = Address.parse(machine.bmc_url), parse_fingerprint(machine.bmc_fingerprint)
    access = Access(address, _login(machine.bmc_secret), pin, timeout=settings.BMC_TIMEOUT)
    key = (machine.cluster_id, machine.pk)
    with _lock:
        if key in _open and _open[key][0] != access:
            _close([key])
        if key not in _open:
            _open[key] = access, open_bmc(access)
        return _open[key][1]


def close_others(cluster: Cluster, kept: Collection[int]) -> None:
    with _lock:
        _close(key for key in _open if key[0] == cluster.pk and key[1] not in kept)


def close_bmcs() -> None:
    """Log out of them all at once, and wait for one time-out at most."""
    with _lock:
        threads = _close(_open)
    deadline = time.monotonic() + settings.BMC_TIMEOUT
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
