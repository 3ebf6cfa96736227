from typing import Any

from channels.routing import URLRouter
from channels.security.websocket import WebsocketDenier
from django.urls import path, re_path

from portal.live.consumers import ModelUpdates, Updates
from portal.live.staff import FederationUpdates, RackUpdates

routes: list[Any] = [
    path("live/", Updates.as_asgi()),  # type: ignore[arg-type]
    path("live/map/", Updates.as_asgi(with_map=True)),  # type: ignore[arg-type]
    path("live/models/", ModelUpdates.as_asgi()),  # type: ignore[arg-type]
    path("admin/live/", FederationUpdates.as_asgi()),  # type: ignore[arg-type]
    path("admin/live/racks/", RackUpdates.as_asgi()),  # type: ignore[arg-type]
]
_anything_else: Any = re_path("", WebsocketDenier.as_asgi())  # type: ignore[arg-type]
sockets = URLRouter([*routes, _anything_else])
