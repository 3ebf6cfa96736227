"""What only the web server can bound, because ASGI is told of it too late."""

from typing import Any

from inference.gateway.protocol import BoundedHead

MOST_MESSAGE_BYTES = 65_536


class WebProtocol(BoundedHead):
    _upgraded = False

    def handle_websocket_upgrade(self) -> None:
        self._upgraded = True
        super().handle_websocket_upgrade()

    def _give_up(self) -> None:
        if not self._upgraded:  # or else the connection is a WebSocket's now, and no other head will come
            super()._give_up()


# For uvicorn.
BOUNDS: dict[str, Any] = {"http": WebProtocol, "ws_max_size": MOST_MESSAGE_BYTES, "server_header": False}
