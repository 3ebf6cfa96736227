import os
from importlib import import_module

from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

# The consumers import models, so Django has to be set up first.
_http = import_module("portal.health").Probes(get_asgi_application())
application = ProtocolTypeRouter({"http": _http, "websocket": import_module("portal.live.routing").sockets})
