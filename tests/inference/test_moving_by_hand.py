"""Moving a model or a service from the portal, the admin and the command."""

import pytest

from federation.models import Cluster
from inference.actions.endpoints import create_model
from inference.models import Endpoint
from scheduling.models import Move
from tenants.admin.cells import page_url
from tests.support import configs
from tests.support.moves import join_up
from tests.support.pages import signed_in, visitor, words
from tests.support.replica_moves import overdue, scaled, service_of, started_on_hq
from tests.support.serving import report

pytestmark = pytest.mark.usefixtures("unscoped")


@pytest.fixture
def acme(world):
    join_up()
    report()
    return world.customer("acme")


def test_a_service_is_made_stateful_and_moved_in_the_portal(acme):
    typed = {
        "name": "agent",
        "project": "main",
        "command": "serve",
        "serving": "always-on",
        "max_replicas": 1,
    }
    typed |= {"concurrency": 4, "idle_seconds": 300, "start_seconds": 900, "stateful": "on"}
    admin, member = signed_in(acme.admin), signed_in(acme.member)
    assert "needs a volume" in words(admin.post("/hosted-services/new/", typed))
    page = admin.post("/hosted-services/new/", typed | {"volumes": "shared"}).url
    service = started_on_hq(Endpoint.objects.get())
    assert service.state_folder in words(admin.get(page))
    assert "Choose a cluster" not in words(member.get(page))
    assert member.post(f"{page}move/", {"to": "campus"}).status_code == 403
    assert "is moving from hq to campus" in words(admin.post(f"{page}move/", {"to": "campus"}, follow=True))
    overdue()
    scaled(service)
    assert "could not move to campus. The destination had no room in time." in words(admin.get(page))


def test_staff_move_a_service_in_the_admin(acme, world):
    service, staff = service_of(acme), visitor("localhost", world.staff.user)
    url = page_url(service).replace("change/", "move/")
    done = staff.post(url, {"to": Cluster.objects.get(name="campus").pk}, follow=True)
    assert ("agent is moving to campus" in words(done), Move.objects.get().trigger) == (True, "staff")


def test_the_command_moves_models_and_services(command_of, acme, world):
    staff, admin = command_of(world.staff), command_of(acme.admin)
    made = admin("service create agent --project main --command serve --stateful --volume shared --json")
    assert (made["settings"]["stateful"], made["settings"]["state_folder"][:7]) == (True, "/shared")
    assert "no ready replica" in admin("service move agent --to campus", fails=True)
    model = create_model(world.staff, "org/small", source="org/small", config=configs.SMOLLM2, min_replicas=1)
    started_on_hq(model)
    started_on_hq(Endpoint.objects.get(name="agent"))
    assert "Only staff" in admin("model move org/small --to campus", fails=True)
    assert "nowhere" in staff("model move org/small --to nowhere", fails=True)
    for moved in (
        staff("model move org/small --to campus --json"),
        admin("service move agent --to campus --json"),
    ):
        new, old = moved["replicas"]
        assert (new["cluster"], new["replaces"]) == ("campus", old["workload"])


def test_a_model_whose_name_ends_in_move_is_found_by_it(world):
    create_model(world.staff, name="org/move", url="http://engine.example/v1")
    assert world.api(world.staff).get("/api/v1/models/org/move/").json()["name"] == "org/move"
