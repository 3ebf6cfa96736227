"""An export as the answer to a request."""

from collections.abc import AsyncIterator

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from billing.exports.export import Export

TYPES = {"csv": "text/csv; charset=utf-8", "json": "application/json", "jsonl": "application/jsonl"}


class ExportResponse(StreamingHttpResponse):
    def __init__(self, export: Export, name: str = "") -> None:
        """With a name, a browser saves it. CSV always has one."""
        self._pieces, extension = export.pieces, export.format.extension
        super().__init__(self._on_the_request_thread(), content_type=TYPES[extension])
        if name or extension == "csv":
            name = name or ("focus" if export.format.is_focus else "usage")
            self["Content-Disposition"] = content_disposition_header(True, f"{name}.{extension}") or ""

    async def _on_the_request_thread(self) -> AsyncIterator[bytes]:
        # Given a plain iterator, Django's ASGI handler would read all of it into memory first.
        while piece := await sync_to_async(lambda: next(self._pieces, b""))():
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for piece in super().__aiter__():
                yield piece
        finally:
            # If the client has left, the query must end before its connection goes back to the pool.
            await sync_to_async(self._pieces.close)()
