"""No federation is a member of itself, however far round."""

import pytest

from federation.actions.clusters import reopen_cluster
from federation.actions.members import own_identity
from federation.models import Cluster
from tenants.errors import Refused
from tenants.models import AuditEntry
from tests.scheduling.members.crossing import taken
from tests.support.rows import fresh


def loops(*sites):
    found = []
    for site in sites:
        with site:
            found += [(site.name, c.name, c.membership) for c in Cluster.objects.exclude(loop="")]
    return found


def test_a_moorage_cannot_be_its_own_member(home, acme):
    assert "is this Moorage" in home.take_in(home).loop
    with pytest.raises(Refused, match="a loop of federations"):
        acme.submit(cluster="home")
    reopen_cluster(home.staff, Cluster.objects.get(name="home"), "Try again")
    home.step()
    assert loops(home) == [("home", "home", "cordoned")]
    entries = AuditEntry.objects.filter(action="cluster.cordoned", details__reason__icontains="loop")
    assert entries.count() == 2


def test_a_loop_is_refused_where_it_is_closed_however_long(network, home, partner):
    far = network.site("far", {"l40s": 1})
    partner.take_in(far)
    home.step()
    far.take_in(home)
    for site in (home, partner, far) * 2:
        site.step()
    assert loops(home, partner, far) == [("far", "home", "cordoned")]

    offer = home.world.api(home.guest.member).get("/api/v1/offer/").json()
    with far:
        asked = {"name": "again", "reaches": [offer["identity"], *offer["reaches"]]}
        refused = far.world.api(far.staff).post("/api/v1/clusters/", asked)
    assert (refused.status_code, "loop of federations" in refused.text) == (409, True)


def test_a_loop_that_two_joins_close_at_once_is_broken_and_stays_so(network, home):
    partner, far = network.site("partner", {"h100": 1}), network.site("far", {"l40s": 1})
    # Nobody can see the loop at the time of joining.
    for site, other in ((home, partner), (partner, far)):
        site.take_in(other)
    assert not far.take_in(home).loop
    for site in (partner, home, far) * 3:
        site.step()
    broken = loops(home, partner, far)
    assert broken
    for site in (far, home, partner) * 2:
        site.step()
    assert loops(home, partner, far) == broken


def test_work_never_returns_to_a_federation_that_it_came_through(home, partner, acme):
    with partner:
        there = own_identity()
    ours = acme.submit(cluster="partner", environment={"MOORAGE_VIA": there})
    home.step(3)
    assert (fresh(ours).state, taken(partner)) == ("failed", [])
    assert "loop of federations" in ours.reason
