"""Redis's URL, and each kind of client across a real failover with TLS."""

import asyncio
from contextlib import suppress

import kombu
import pytest
from channels_redis.pubsub import RedisPubSubChannelLayer
from kombu.exceptions import OperationalError
from redis import RedisError

from inference.gateway.wire import Wire
from portal.cache import Cache
from tenants import redis_clients
from tenants.redis_clients import watched
from tests.support.production import certify
from tests.support.stores import Redises, running
from tests.support.waiting import PATIENCE_SECONDS, until


def test_a_url_names_sentinels_a_primary_and_logins():
    place = watched("redis+sentinel://app:p%40%2F,x@one,two:1,[::1]:2/main/3?sentinel_password=other")
    assert place.sentinels == (("one", 26379), ("two", 1), ("::1", 2))
    assert (place.name, place.db, place.username, place.password) == ("main", 3, "app", "p@/,x")
    assert place.sentinel_options["password"] == "other"
    assert watched("redis+sentinel://:p@one/main").sentinel_password == "p"
    assert watched("redis+sentinel://:p@one/main?sentinel_password=").sentinel_password is None
    assert watched("redis://:p@one/0") is None


def test_celery_reads_the_same_login():
    connection = kombu.Connection(redis_clients.broker("redis+sentinel://app:p%40%3B@one,two/main/3").url)
    assert (connection.userid, connection.password, connection.virtual_host) == ("app", "p@;", "3")
    assert len(connection.alt) == 2


@pytest.mark.parametrize(
    "rest",
    ["one", "one/", "one,/main", "one:x/main", "one/main/x", "one/main/0/1", "one/main?ssl_ca_certs=a"],
)
def test_a_malformed_url_is_explained_without_its_password(rest):
    with pytest.raises(ValueError, match=r"redis\+sentinel://") as refusal:
        watched(f"redis+sentinel://:hunter2@{rest}")
    assert "hunter2" not in str(refusal.value)


async def ask_by_wire(url, *words):
    wire = Wire()
    try:
        await wire.connect(url)
        return await wire.ask(*words)
    finally:
        wire.close()


async def heard_again(layer, channel):
    """A subscription from before the failover. What is sent while it reconnects is lost."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        hearing = asyncio.create_task(layer.receive(channel))
        while not hearing.done():
            with suppress(RedisError):
                await layer.group_send("pages", {"type": "changed"})
            await asyncio.sleep(0.1)
        return hearing.result()


def test_every_client_follows_a_failover_though_one_sentinel_is_dead(tmp_path, settings):
    certify(tmp_path / "redis", "127.0.0.1")
    both = tmp_path / "both.pem"
    both.write_text((tmp_path / "redis.crt").read_text() + (tmp_path / "redis.key").read_text())
    with running(Redises, both) as redises, asyncio.Runner() as loop:
        cache = Cache([redises.url], settings.CACHES["default"])
        layer = RedisPubSubChannelLayer(hosts=[redis_clients.channel_host(redises.url)])
        broker = redis_clients.broker(redises.url)
        connection = kombu.Connection(broker.url, transport_options=broker.options, ssl=broker.tls)
        queue = connection.SimpleQueue("control")

        async def subscribe():
            await layer.group_add("pages", channel := await layer.new_channel())
            return channel

        async def unsubscribe():
            await layer.flush()

        def sent():
            with suppress(OperationalError, RedisError):
                queue.put("after")
                return True

        channel = loop.run(subscribe())
        cache.set("kept", "before")
        queue.put("before")
        loop.run(ask_by_wire(redises.url, "SET", "gateway", "before"))
        replica = next(server for server in redises.servers if server is not redises.primary)
        until(lambda: replica.client.get("gateway"), "the replica to have it all")

        redises.sentinels[0].stop(kill=True)
        redises.fail_over()

        assert redises.primary is replica
        assert (cache.get("kept"), cache.add("new", 1)) == ("before", True)
        assert loop.run(ask_by_wire(redises.url, "GETSET", "gateway", "after")) == b"before"
        assert loop.run(heard_again(layer, channel)) == {"type": "changed"}
        until(sent, "Celery's connection")
        assert [queue.get_nowait().payload for _ in range(2)] == ["before", "after"]
        loop.run(unsubscribe())
        connection.release()
