from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from scheduling.files.browsing import Download
from tenants.access import Actor


def _in_scope(actor: Actor, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The view's own scope has ended by the time that these are fetched."""
    while True:
        with actor.scope():
            piece = next(pieces, b"")
        if not piece:
            return
        yield piece


async def _one_at_a_time(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    # Given a plain iterator, Django's ASGI handler would read all of it into memory first.
    while piece := await sync_to_async(lambda: next(pieces, b""))():
        yield piece


def attachment(request: HttpRequest, actor: Actor, file: Download) -> StreamingHttpResponse:
    """Whatever the file holds, no browser shows it. One that breaks off falls short of its stated length."""
    pieces = _in_scope(actor, iter(()) if request.method == "HEAD" else file.pieces)
    return StreamingHttpResponse(
        _one_at_a_time(pieces) if isinstance(request, ASGIRequest) else pieces,
        content_type="application/octet-stream",
        headers={
            "Content-Disposition": content_disposition_header(True, file.name.replace("\\", "_")),
            "Content-Length": str(file.size),
            "Content-Security-Policy": "default-src 'none'; sandbox",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        },
    )
