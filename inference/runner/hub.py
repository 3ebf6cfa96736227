"""Listing and downloading a repository of the Hugging Face hub, or of the mirror in HF_ENDPOINT."""

import contextlib
import hashlib
import http.client
import json
import os
import re
import socket
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple, TypeVar

from inference.runner.plan import Failure

DEFAULT_ENDPOINT = "https://huggingface.co"
TIMEOUT = 60
PAUSES = (0.2, 1, 3)
CHUNK = 1 << 20
MOST_PAGES = 100
MOST_PAGE_BYTES = 16 << 20
# No part begins with a dot, so a path can't leave its folder or pass for one of the cache's own files.
PLAIN_PATH = re.compile(r"(\w[\w.+=@ -]*/)*\w[\w.+=@ -]*", re.ASCII)
PASSING = (urllib.error.URLError, http.client.HTTPException, ConnectionError, socket.timeout, ssl.SSLError)

T = TypeVar("T")


class File(NamedTuple):
    path: str
    size: int
    sha256: str = ""


class Spoilt(Exception):
    """A download that is worth another try."""


class Hub:
    def __init__(self, repository: str, revision: str) -> None:
        self.repository, self.revision = repository, revision or "main"
        self.endpoint = (os.environ.get("HF_ENDPOINT") or DEFAULT_ENDPOINT).rstrip("/")
        self._opener = urllib.request.build_opener(_Token(self.endpoint, os.environ.get("HF_TOKEN", "")))
        self._path = urllib.parse.quote(os.fsencode(repository))

    def listing(self) -> Tuple[str, List[File]]:
        """The revision's commit and its files. Asking by commit keeps a push from mixing two versions."""
        models = f"{self.endpoint}/api/models/{self._path}"
        try:
            revision = urllib.parse.quote(os.fsencode(self.revision), safe="")
            commit = self._page(f"{models}/revision/{revision}")[0]["sha"]
            if not re.fullmatch("[0-9a-f]{40,64}", commit):
                raise ValueError(commit)
            files: List[File] = []
            url = f"{models}/tree/{commit}?recursive=true"
            for _ in range(MOST_PAGES):
                rows, url = self._page(url)
                files += [_file(row) for row in rows if row["type"] == "file"]
                if not url:
                    return commit, [file for file in files if PLAIN_PATH.fullmatch(file.path)]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Failure(
                f"The hub's listing of {self.repository} makes no sense. Check HF_ENDPOINT."
            ) from None
        raise Failure(f"{self.repository} has too many files to list. Copy the model to a folder.")

    def download(self, commit: str, file: File, folder: str, progress: Callable[[int], None]) -> None:
        """Carries on from what an earlier try left. The file gets its name once it has been checked."""
        target = os.path.join(folder, file.path)
        if not (os.path.exists(target) and os.path.getsize(target) == file.size):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            url = f"{self.endpoint}/{self._path}/resolve/{commit}/{urllib.parse.quote(file.path)}"
            part = target + ".part"
            self._persist(lambda: self._receive(url, file, part, progress), lambda: _size(part))
            os.replace(part, target)
        progress(file.size)

    def _page(self, url: str) -> Tuple[Any, str]:
        def get() -> Tuple[Any, str]:
            with self._open(url, {}) as response:
                link = re.search(r'<(https?://[^>]+)>;\s*rel="next"', response.headers.get("Link", ""))
                return json.loads(response.read(MOST_PAGE_BYTES).decode()), link.group(1) if link else ""

        return self._persist(get, lambda: 0)

    def _receive(self, url: str, file: File, part: str, progress: Callable[[int], None]) -> None:
        have = _size(part) if _size(part) < file.size else 0
        with self._open(url, {"Range": f"bytes={have}-"} if have else {}) as response, open(
            part, "ab"
        ) as out:
            have = have if response.status == 206 else 0
            out.truncate(have)
            while have <= file.size:
                chunk = response.read(CHUNK)
                if not chunk:
                    break
                have += out.write(chunk)
                progress(min(have, file.size))
        if have < file.size:
            raise Spoilt(f"{file.path} ended after {have} of its {file.size} bytes")
        if have > file.size or (file.sha256 and _sha256(part) != file.sha256):
            os.remove(part)
            raise Spoilt(f"{file.path} doesn't match its size or checksum")

    def _open(self, url: str, headers: Dict[str, str]) -> Any:
        request = urllib.request.Request(url, headers={"User-Agent": "moorage", **headers})
        return self._opener.open(request, timeout=TIMEOUT)

    def _persist(self, step: Callable[[], T], reached: Callable[[], int]) -> T:
        """A try that got further than any before it doesn't count against the rest."""
        failures, furthest = 0, reached()
        while True:
            try:
                return step()
            except urllib.error.HTTPError as error:
                error.close()
                if error.code < 500 and error.code not in (408, 429):
                    raise Failure(self._refusal(error.code)) from None
                problem = f"the hub answers {error.code}"
            except (*PASSING, Spoilt) as error:
                problem = str(getattr(error, "reason", None) or error)
            if reached() > furthest:
                failures, furthest = 0, reached()
            if failures == len(PAUSES):
                raise Failure(f"{self.repository} can't be fetched from the hub: {problem}.")
            time.sleep(PAUSES[failures])
            failures += 1

    def _refusal(self, code: int) -> str:
        advice = "Check the source and the revision."
        if code in (401, 403):
            advice = (
                "Check the name. A gated or private model needs HF_TOKEN in the cluster account's profile."
            )
        return f"The hub answers {code} for {self.repository} at {self.revision}. {advice}"


class _Token(urllib.request.BaseHandler):
    """Sees each request, redirected ones too, and gives the token only to the hub itself."""

    def __init__(self, endpoint: str, token: str) -> None:
        self.origin, self.token = urllib.parse.urlsplit(endpoint)[:2], token.strip()

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if self.token and urllib.parse.urlsplit(request.full_url)[:2] == self.origin:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        return request

    https_request = http_request


def _file(row: Dict[str, Any]) -> File:
    lfs: Optional[Dict[str, Any]] = row.get("lfs")
    # The hub hides the checksums of a gated repository behind stars.
    checksum = re.fullmatch("[0-9a-f]{64}", lfs["oid"]) if lfs else None
    return File(row["path"], max(0, int(row["size"])), checksum.group() if checksum else "")


def _size(path: str) -> int:
    with contextlib.suppress(FileNotFoundError):
        return os.path.getsize(path)
    return 0


def _sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(CHUNK), b""):
            digest.update(chunk)
    return digest.hexdigest()
