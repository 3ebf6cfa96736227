"""The file itself, which may be larger than memory."""

import gzip
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from tenants.errors import Refused

Source = IO[bytes]

MOST_BYTES = 20 * 10**9
PIECE = 1 << 20


def _copy(read: Callable[[int], bytes], to: Source) -> None:
    while piece := read(PIECE):
        to.write(piece)
        if to.tell() > MOST_BYTES:
            raise Refused("The file is over 20 GB. Import it a few months at a time.", "file")
    to.seek(0)


@contextmanager
def on_disk(read: Callable[[int], bytes]) -> Iterator[Source]:
    """A stream as a file that can be read twice, and unpacked if it was gzipped."""
    with tempfile.TemporaryFile() as sent, tempfile.TemporaryFile() as unpacked:
        _copy(read, sent)
        magic = sent.read(2)
        sent.seek(0)
        if packed := magic == b"\x1f\x8b":
            try:
                _copy(gzip.GzipFile(fileobj=sent, mode="rb").read, unpacked)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise Refused(f"The file can't be unpacked: {error}.", "file") from None
        file = unpacked if packed else sent
        if not file.read(1):
            raise Refused("The file is empty.", "file")
        yield file
