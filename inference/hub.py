"""Asking the Hugging Face hub how large a model is. HF_ENDPOINT names a mirror."""

import json
import os
import re
import time
from urllib.parse import quote

import httpx

from inference.sizing.anatomy import Anatomy, Illegible, read_config
from inference.sizing.gguf import HEAD_BYTES, read_gguf

REPOSITORY = re.compile(r"(?!.*(\.\.|--))\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)
TIMEOUT = httpx.Timeout(5, connect=3)
SECONDS_A_FILE = 10
MOST_BYTES = 4_000_000
ABSENT = (401, 403, 404)  # the hub doesn't tell strangers a private repository from none
PART = re.compile(r"-\d{5}-of-\d{5}\.gguf\Z")


class Absent(Exception):
    """The hub answered, and hasn't got it."""


class Silent(Exception):
    """The hub gave no usable answer. It may later."""


def _get(client: httpx.Client, path: str, most: int = MOST_BYTES) -> bytes | None:
    """The file's beginning, or None if there is no such file."""
    data, deadline = bytearray(), time.monotonic() + SECONDS_A_FILE
    try:
        with client.stream("GET", path) as response:
            if response.status_code in ABSENT:
                return None
            if response.status_code != 200:
                raise Silent(f"it answered with status {response.status_code}")
            for piece in response.iter_bytes():
                data += piece
                if len(data) >= most:
                    break
                if time.monotonic() > deadline:
                    raise Silent("it was too slow")
    except httpx.HTTPError as error:
        raise Silent(f"the request ended in a {type(error).__name__}") from error
    return bytes(data[:most])


def _sizes(listing: bytes | None) -> dict[str, int]:
    """A mirror may have no listings. Sizes are then worked out from the config."""
    try:
        files = {str(each["rfilename"]): each.get("size") for each in json.loads(listing or b"")["siblings"]}
    except (ValueError, TypeError, KeyError, AttributeError):
        return {}
    return {name: size if type(size) is int and size > 0 else 0 for name, size in files.items()}


def _tensor_bytes(sizes: dict[str, int]) -> int:
    """Some repositories hold their weights twice: in Mistral's own layout, or in a folder."""
    top = {name: size for name, size in sizes.items() if "/" not in name}
    for pattern in (r"(?!consolidated).*\.safetensors", r".*\.safetensors", r"pytorch_model.*\.bin"):
        if total := sum(size for name, size in top.items() if re.fullmatch(pattern, name)):
            return total
    return 0


def _chosen_gguf(source: str, file: str, sizes: dict[str, int]) -> str:
    firsts = [n for n in sizes if n.endswith(".gguf") and (not PART.search(n) or "-00001-of-" in n)]
    models = sorted(name for name in firsts if "mmproj" not in name)
    if file and sizes and file not in sizes:
        raise Absent(f"{source} has no file {file}. Its GGUF files are: {', '.join(models[:20]) or 'none'}.")
    if not file and len(models) > 1 and not _tensor_bytes(sizes):
        raise Absent(f"{source} has several GGUF files. Give one as the file: {', '.join(models[:20])}.")
    return file or (models[0] if len(models) == 1 else "")


def inspect(source: str, revision: str, file: str, *, gguf: bool, with_token: bool) -> Anatomy:
    """Raises Absent, Silent or Illegible. The operator's token opens private repositories: staff only."""
    assert REPOSITORY.fullmatch(source)
    token = os.environ.get("HF_TOKEN", "") if with_token else ""
    base, at = os.environ.get("HF_ENDPOINT") or "https://huggingface.co", quote(revision or "main", safe="")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with httpx.Client(base_url=base, headers=headers, timeout=TIMEOUT, follow_redirects=True) as client:
        sizes = _sizes(_get(client, f"/api/models/{source}/revision/{at}?blobs=true"))
        name = _chosen_gguf(source, file, sizes) if gguf else ""
        size = sum(size for each, size in sizes.items() if PART.sub("", each) == PART.sub("", name))
        if size and (head := _get(client, f"/{source}/resolve/{at}/{quote(name)}", HEAD_BYTES)):
            return read_gguf(head, size)
        config = _get(client, f"/{source}/resolve/{at}/config.json")
    if config is None:
        raise Absent(
            f"The hub has no config.json for {source} at {revision or 'main'}. Check the name and the "
            "revision. A private or gated repository looks the same, and needs its config given."
        )
    return read_config(parsed(config), _tensor_bytes(sizes))


def parsed(config: bytes) -> object:
    try:
        return json.loads(config)
    except (ValueError, RecursionError):
        raise Illegible("it is not JSON") from None
