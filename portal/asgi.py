import os
from importlib import import_module

from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

# The consumers import models, so Django has to be set up first.
_django = get_asgi_application()
_bodies, _sockets = (import_module(f"portal.hardening.{name}") for name in ("bodies", "sockets"))
_front = import_module("portal.operations.front")
_http = _front.for_http(_bodies.bounded_bodies(_django))
_live = _front.for_sockets(_sockets.bounded_sockets(import_module("portal.live.routing").sockets))
application = ProtocolTypeRouter({"http": _http, "websocket": _live})
