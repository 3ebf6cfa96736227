"""What signing in keeps in the cache, while Redis is away."""

import pytest
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.core.cache import cache
from redis import RedisError

from tests.portal.test_signing_in import PASSWORD, code_of, sign_in
from tests.support.pages import visitor, words


def lose_redis(settings):
    settings.CACHES = {"default": settings.CACHES["default"] | {"LOCATION": "unix:///nonexistent"}}


def test_people_sign_in_without_redis_and_guesses_are_still_limited(world, settings):
    acme = world.customer("acme")
    lose_redis(settings)
    with pytest.raises(RedisError):
        cache.get("other")
    assert "Dashboard" in words(sign_in(acme.host, acme.member.user)[1])
    client, who = visitor(acme.host), {"login": "member@acme.example"}
    for _ in range(5):
        assert "not correct" in words(client.post("/accounts/login/", who | {"password": "a guess"}))
    assert "Too many failed" in words(client.post("/accounts/login/", who | {"password": PASSWORD}))


def test_a_code_works_once_though_redis_is_wiped_or_away(world, settings):
    secret = generate_totp_secret()
    totp, code = TOTP.activate(world.staff.user, secret), code_of(secret, 1)
    assert totp.validate_code(code)
    cache.clear()
    assert not totp.validate_code(code)
    lose_redis(settings)
    assert not totp.validate_code(code)
