"""A limit on each person's requests in a minute, however many tokens they make."""

import time
from typing import Any

from django.conf import settings
from django.core.cache import cache
from redis import RedisError
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from tenants.access import Actor

WINDOW_SECONDS = 60


class PerMinute(BaseThrottle):
    """Without a token it counts by address. While Redis is away, it lets everything through."""

    def allow_request(self, request: Request, view: Any) -> bool:
        actor = request.auth
        if isinstance(actor, Actor) and actor.user:
            caller = f"{actor.user.pk}:{actor.tenant.pk if actor.tenant else ''}"
        else:
            caller = f"at:{request.META.get('REMOTE_ADDR')}"
        window, self.elapsed = divmod(time.time(), WINDOW_SECONDS)
        key = f"requests:{caller}:{window:.0f}"
        try:
            count = 1 if cache.add(key, 1, 2 * WINDOW_SECONDS) else cache.incr(key)
        except (RedisError, ValueError):
            return True
        view.headers["X-RateLimit-Limit"] = str(settings.API_REQUESTS_PER_MINUTE)
        view.headers["X-RateLimit-Remaining"] = str(max(0, settings.API_REQUESTS_PER_MINUTE - count))
        return count <= settings.API_REQUESTS_PER_MINUTE

    def wait(self) -> float:
        return WINDOW_SECONDS - self.elapsed
