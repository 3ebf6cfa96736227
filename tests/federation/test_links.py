import socket
from datetime import timedelta

import pytest
from django.utils import timezone

from federation.actions.clusters import forget_cluster, join_cluster, update_cluster
from federation.actions.links import link_between, measure_links
from federation.credentials import connect
from federation.models import Cluster, Link
from tenants.admin.cells import page_url
from tenants.errors import Refused


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def deaf():
    """A port of the test's own, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_every_pair_has_a_link_from_joining_until_removal(db, world, unscoped):
    Cluster.objects.all().delete()
    _, b, _ = (join_cluster(world.staff, name) for name in "abc")
    assert list(map(str, Link.objects.all())) == ["a to b", "a to c", "b to c"]
    forget_cluster(world.staff, b)
    assert list(map(str, Link.objects.all())) == ["a to c"]
    join_cluster(world.staff, "b")
    assert Link.objects.count() == 3


@pytest.mark.parametrize("address", ["hq", "hq:0", "hq:65536", ":22", "-x:22", "a b:22", "::1:22", "hq:22\n"])
def test_an_address_is_a_host_and_a_port(world, unscoped, address):
    with pytest.raises(Refused, match="HOST:PORT"):
        join_cluster(world.staff, "far", address=address)


def test_a_cluster_times_each_stated_address_and_records_those_that_fail(lab, listener, deaf):
    near = join_cluster(lab.staff, "near", address=listener)
    shut = join_cluster(lab.staff, "shut", address=deaf)
    quiet = join_cluster(lab.staff, "quiet")
    measure_links(lab.cluster, lab.driver)
    good, bad, unasked = (link_between(lab.cluster, peer) for peer in (near, shut, quiet))
    assert 0 < good.latency_ms < 1000
    assert (good.measured_from, good.last_error) == (lab.cluster, "")
    assert (bad.latency_ms, bad.last_error) == (None, f"From lab to {deaf}: Connection refused")
    assert (unasked.latency_ms, unasked.last_error) == (None, "")

    update_cluster(lab.staff, near, address="")
    assert link_between(lab.cluster, near).latency_ms is None


def test_a_failure_drops_the_figure_unless_the_other_end_has_just_measured_it(lab, deaf):
    peer = join_cluster(lab.staff, "peer", address=deaf)
    for source, minutes, state, kept in [
        (peer, 1, "online", 5.0),
        (peer, 60, "online", None),
        (peer, 1, "lost", None),
        (lab.cluster, 1, "online", None),
    ]:
        Cluster.objects.filter(name="peer").update(state=state)
        then = timezone.now() - timedelta(minutes=minutes)
        Link.objects.update(latency_ms=5, measured_from=source, measured_at=then)
        measure_links(lab.cluster, lab.driver)
        assert Link.objects.get().latency_ms == kept


def test_a_cluster_that_cannot_run_the_probe_records_why(lab, listener, tmp_path):
    join_cluster(lab.staff, "near", address=listener)
    measure_links(lab.cluster, lab.driver)
    lab.set_access(path=str(tmp_path))
    measure_links(lab.cluster, connect(lab.cluster))
    assert Link.objects.get().latency_ms is None
    assert "python3" in Link.objects.get().last_error


def test_only_staff_see_links_and_state_their_bandwidth(world, unscoped, client):
    link = link_between(*Cluster.objects.all())
    url = f"/api/v1/links/{link.pk}/"
    owner, staff = world.api(world.customer("acme").owner), world.api(world.staff)
    answers = (owner.get("/api/v1/links/"), owner.get(url), owner.patch(url, {"gbps": 1}))
    assert {answer.status_code for answer in answers} == {403}
    assert {staff.patch(url, {"gbps": wrong}).status_code for wrong in (0, -1, "nan", "inf")} == {400}
    assert staff.patch(url, {"gbps": 2.5}).json()["gbps"] == 2.5

    client.force_login(world.staff.user)
    assert client.post(page_url(link), {"gbps": ""}, HTTP_HOST="localhost").status_code == 302
    assert Link.objects.get().gbps is None
