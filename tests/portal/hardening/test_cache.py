import pickle

from django.core.cache import cache

from tenants import redis_clients
from tenants.actions.looking import redeem_ticket


def test_what_someone_else_wrote_to_redis_is_a_miss(world, settings):
    redis = redis_clients.client(settings.REDIS_URL)
    cache.set("ours", {"a": 1.5})
    redis.set(cache.make_key("theirs"), pickle.dumps({"a": 1.5}) + bytes(32))
    assert (cache.get("ours"), cache.get("theirs", "missed")) == ({"a": 1.5}, "missed")
    assert cache.get_many(["ours", "theirs"]) == {"ours": {"a": 1.5}}
    assert pickle.loads(redis.get(cache.make_key("ours"))) == {"a": 1.5}  # as an earlier release reads it

    tenant, ticket = world.customer("acme").tenant, "a" * 64
    redis.set(cache.make_key(f"look:{tenant.pk}:{ticket}"), world.staff.user.pk)
    assert redeem_ticket(tenant, ticket) is None


def test_a_value_outlasts_a_change_of_key_only_while_the_old_one_is_kept(world, settings):
    cache.set("ours", "value")
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "a new key", [settings.SECRET_KEY]
    assert cache.get("ours") == "value"
    settings.SECRET_KEY_FALLBACKS = []
    assert cache.get("ours") is None
