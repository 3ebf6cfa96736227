import secrets
import threading

import pytest
from django.db import transaction

from federation.actions.heartbeats import record_silence
from federation.models import Cluster
from portal.live import consumers, publishing, receivers
from portal.sandbox.redis import Redis
from tenants.actions.members import remove_member
from tests.support import stack
from tests.support.pages import signed_in, socket, start
from tests.support.waiting import PATIENCE_SECONDS, until


@pytest.fixture
def acme(committed, world, monkeypatch):
    # No heartbeat, so that an update can only have come through Redis.
    monkeypatch.setattr(consumers, "HEARTBEAT_SECONDS", 3600)
    monkeypatch.setattr(consumers, "PAUSE_SECONDS", 0)
    return world.customer("acme")


def map_with(opened, text):
    while text not in (html := opened.update().get("map", "")):
        pass
    return html


def close_code(opened):
    while (message := opened.receive())["type"] != "websocket.close":
        pass
    return message["code"]


def test_a_page_catches_up_as_soon_as_it_connects(acme):
    start(acme.submit(name="already-running"), "hq-h100-1", [0])
    with socket("/live/map/", signed_in(acme.member)) as opened:
        update = opened.update()
    assert update["refresh"]
    assert "already-running" in update["map"]


def test_the_map_follows_work_and_clusters_and_names_only_the_viewers_own(acme, world):
    theirs = world.customer("other").submit(name="their-run")
    with socket("/live/map/", signed_in(acme.member)) as opened:
        opened.update()
        start(theirs, "hq-h100-1", [0, 1])
        start(acme.submit(name="our-run"), "hq-h100-1", [2])
        html = map_with(opened, "our-run")
        assert html.count('class="busy"') == 2
        assert "their-run" not in html
        assert theirs.pk not in html
        record_silence(Cluster.objects.get(name="campus"), "ssh: private detail")
        assert "private detail" not in map_with(opened, "Not answering")


def test_a_change_is_published_only_to_its_tenant_and_only_once_committed(acme, monkeypatch):
    published = []
    monkeypatch.setattr(receivers, "publish", published.append)
    with transaction.atomic():
        acme.submit()
        transaction.set_rollback(True)
    with transaction.atomic():
        acme.submit()
        assert published == []
    assert published == [{f"tenant.{acme.tenant.pk}"}]


def test_an_action_does_not_wait_for_redis_and_a_burst_becomes_one_message(acme, monkeypatch):
    sent, stuck, release = [], threading.Event(), threading.Event()
    ours = f"tenant.{acme.tenant.pk}"

    class Hanging(publishing.Publisher):
        async def send(self, groups):
            stuck.set()
            release.wait(PATIENCE_SECONDS)
            sent.extend(groups)

    monkeypatch.setattr(receivers, "publish", Hanging().publish)
    acme.submit()
    assert stuck.wait(PATIENCE_SECONDS)
    for _ in range(10):
        acme.submit()
    assert sent == []
    receivers.publish({"last"})
    release.set()
    until(lambda: "last" in sent, "the burst to be sent")
    assert sent.count(ours) == 2


def test_a_removed_members_socket_closes(acme):
    with socket("/live/", signed_in(acme.member)) as opened:
        opened.update()
        with acme.owner.scope():
            remove_member(acme.owner, acme.project, acme.member.user.email)
        assert close_code(opened) == consumers.NOT_A_MEMBER


def test_an_idle_socket_has_a_heartbeat_which_notices_a_sign_out(acme, monkeypatch):
    monkeypatch.setattr(consumers, "HEARTBEAT_SECONDS", 0.05)
    client = signed_in(acme.member)
    with socket("/live/", client) as opened:
        assert [opened.update() for _ in range(5)] == [{"refresh": True}] * 5
        client.post("/accounts/logout/")
        assert close_code(opened) == consumers.NOT_A_MEMBER


def test_a_socket_needs_its_own_origin_a_real_host_and_a_real_path(acme):
    client = signed_in(acme.member)
    for path, headers in [
        ("/live/", {"origin": ""}),
        ("/live/", {"origin": "http://acme.localhost:81"}),
        ("/live/", {"origin": "https://acme.localhost"}),
        ("/live/", {"host": "gone.localhost", "origin": "http://gone.localhost"}),
        ("/live/", {"host": "acme.invalid", "origin": "http://acme.invalid"}),
        ("/live/nothing/", {}),
    ]:
        with socket(path, client, **headers) as opened:
            assert not opened.accepted, (path, headers)


def test_work_and_sockets_outlive_a_restart_of_redis(acme, settings):
    with stack.open_folder() as root:
        redis = Redis(root, stack.free_ports(), secrets.token_hex(16))
        settings.CHANNEL_LAYERS = {
            "default": settings.CHANNEL_LAYERS["default"] | {"CONFIG": {"hosts": [redis.url]}}
        }
        redis.start()
        try:
            with socket("/live/map/", signed_in(acme.member)) as opened:
                opened.update()
                redis.stop(kill=True)
                until(lambda: not opened.has_news() or not opened.update(), "earlier updates to be read")
                start(acme.submit(name="during-the-outage"), "hq-h100-1", [0])
                redis.start()
                until(
                    lambda: publishing.publish({publishing.FLEET}) or opened.has_news(), "it to resubscribe"
                )
                assert map_with(opened, "during-the-outage")
        finally:
            redis.stop(kill=True)
