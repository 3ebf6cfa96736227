#!/usr/bin/python3 -IS
"""sshd's AuthorizedKeysCommand: prints the public keys that Moorage holds for one account.

    AuthorizedKeysCommand /usr/local/libexec/moorage-authorized-keys /etc/moorage/login.json %u
    AuthorizedKeysCommandUser moorage-keys

The file holds {"url", "credential"}, and may hold "timeout_seconds", "cache" and "cache_hours".
While Moorage gives no answer, it prints its last one from the folder "cache", or without that, nothing.
It needs only Python 3.6 and its standard library.
"""

import http.client
import json
import os
import pwd
import re
import signal
import sys
import time
from contextlib import suppress
from typing import Any, Dict, List, NoReturn
from urllib.parse import urlencode, urlsplit

FIRST_PERSON_UID = 1000
NOBODY_UID = 65534
KEY = re.compile(r"(ssh|ecdsa|sk)-[\w@.-]+ [A-Za-z0-9+/]+=*\Z", re.ASCII)

Json = Dict[str, Any]


def time_is_up(*_: Any) -> NoReturn:
    # Not an OSError, after which Python would try the host's next address.
    raise http.client.HTTPException("no answer came in time")


def fetch(settings: Json, account: pwd.struct_passwd) -> List[str]:
    """It follows no redirect, so the credential goes nowhere else."""
    url = urlsplit(settings["url"])
    kind = http.client.HTTPConnection if url.scheme == "http" else http.client.HTTPSConnection
    query = urlencode({"user": account.pw_name, "uid": account.pw_uid})
    signal.signal(signal.SIGALRM, time_is_up)
    signal.setitimer(signal.ITIMER_REAL, settings.get("timeout_seconds", 5))
    try:
        connection = kind(url.netloc)
        headers = {"Authorization": "Bearer " + settings["credential"]}
        connection.request("GET", "/ssh/authorized-keys?" + query, headers=headers)
        response = connection.getresponse()
        body = response.read(1 << 20)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    if response.status == 401:
        print("moorage-authorized-keys: Moorage refused the credential", file=sys.stderr)
        return []
    if response.status != 200:
        raise http.client.HTTPException(f"the answer was {response.status}")
    return json.loads(body.decode())["keys"]


def remember(path: str, keys: List[str]) -> None:
    with suppress(OSError):
        os.unlink(path)  # first, so that a full disk can't leave a removed key behind
    if keys:
        draft = f"{path}.{os.getpid()}"
        with suppress(OSError):
            with open(draft, "w") as file:
                file.write("\n".join(keys))
            os.replace(draft, path)


def recall(path: str, hours: float) -> List[str]:
    try:
        with open(path) as file:
            fresh = time.time() - os.fstat(file.fileno()).st_mtime < 3600 * hours
            return file.read().split("\n") if fresh else []
    except OSError:
        return []


def keys_of(settings: Json, account: pwd.struct_passwd) -> List[str]:
    cached = settings.get("cache") and os.path.join(settings["cache"], f"{account.pw_name}.{account.pw_uid}")
    try:
        keys = fetch(settings, account)
    except (OSError, ValueError, KeyError, TypeError, http.client.HTTPException) as error:
        print(f"moorage-authorized-keys: Moorage can't be asked: {error}", file=sys.stderr)
        return recall(cached, settings.get("cache_hours", 24)) if cached else []
    if cached:
        remember(cached, keys)
    return keys


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("Usage: moorage-authorized-keys SETTINGS_FILE USER")
    try:
        with open(sys.argv[1]) as file:
            settings = json.load(file)
        account = pwd.getpwnam(sys.argv[2])
    except KeyError:
        return
    except (OSError, ValueError) as error:
        sys.exit(f"moorage-authorized-keys: {sys.argv[1]} can't be used: {error}")
    # Whatever Moorage says, it opens no system account, and sets no option on a key.
    if FIRST_PERSON_UID <= account.pw_uid != NOBODY_UID:
        os.umask(0o077)
        for key in filter(KEY.match, keys_of(settings, account)):
            print(key)


if __name__ == "__main__":
    main()
