"""RedBeat, made to outlast a Redis that fails over, restarts or is wiped."""

import logging
from typing import Any

from celery.signals import beat_init
from django.conf import settings
from redbeat import schedulers
from redis import RedisError
from redis.exceptions import LockError

from tenants import redis_clients

log = logging.getLogger(__name__)

RETRY_SECONDS = 1

# RedBeat's own waits for the lock only once, and the clock dies if Redis goes away meanwhile.
beat_init.disconnect(schedulers.acquire_distributed_beat_lock)


class Clock(schedulers.RedBeatScheduler):
    """Whichever holds the lock ticks. The others ask for it again and again."""

    lock: Any

    def __init__(self, app: Any, **options: Any) -> None:
        self._redis = redis_clients.client(settings.REDIS_URL, text=True)
        setattr(app, schedulers.REDBEAT_REDIS_KEY, self._redis)
        self._leading = False
        super().__init__(app, **options)

    def setup_schedule(self) -> None:
        """Left to whoever takes the lock, since a Redis that has lost the lock may have lost the schedule."""

    def _lead(self) -> bool:
        if self.lock is None:
            lock = self._redis.lock(self.lock_key, timeout=self.lock_timeout)
            if not lock.acquire(blocking=False):
                return False
            # redis-py's own would add to what is left, and a dead clock's lock would last ever longer.
            lock.lua_extend = self._redis.register_script(schedulers.LUA_EXTEND_TO_SCRIPT)
            self.lock, self._leading = lock, False
        if not self._leading:
            super().setup_schedule()
            self._leading = True
        return True

    def tick(self, *arguments: Any, **options: Any) -> float:
        try:
            return super().tick(*arguments, **options) if self._lead() else RETRY_SECONDS
        except LockError:
            log.warning("The clock lost its lock, and is asking for it again")
            self.lock = None
        except RedisError as error:
            log.warning("The clock is waiting for Redis: %s", error)
            self._leading = False
        return RETRY_SECONDS

    def close(self) -> None:
        try:
            super().close()
        except RedisError as error:
            log.warning("The clock's lock is left to expire: %s", error)
