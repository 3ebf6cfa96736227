from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from django.db import IntegrityError, connection
from django.utils import timezone

from federation.actions.folders import set_storage_quota
from federation.actions.volumes import create_volume
from federation.models.folders import ProjectFolder
from inference.actions.budgets import set_budget
from inference.actions.endpoints import create_model
from inference.actions.keys import create_key
from inference.models import Spending
from inference.reading.budgets import windows_of
from inference.reading.catalogue import usable_models
from portal.approvals import actions, tasks
from portal.approvals.rules import create_rule
from scheduling.actions.quotas import set_quota
from scheduling.models import Quota, Reservation
from tenants.access import Actor
from tenants.actions.members import remove_member, set_role
from tenants.actions.projects import create_project, set_expiry
from tenants.errors import Forbidden, Refused
from tenants.models import Letter, Project
from tenants.models.approvals import Approval
from tests.support.approvals import Desk, changes, in_days, newcomer

pytestmark = pytest.mark.usefixtures("unscoped")
ENGINE = "http://engine.example/v1"


@pytest.fixture
def acme(world):
    return world.customer("acme")


def last_letter():
    letter = Letter.objects.last()
    return letter.recipients, letter.subject


def test_a_guest_asks_for_a_project_and_an_owner_makes_them_its_admin(world, acme):
    person = newcomer(world, acme)
    guest, owner, member = (Desk(world, actor) for actor in (person, acme.owner, acme.member))
    assert "already a project" in guest.ask("project", name="Main")
    assert "short name" in guest.ask("project", name="研究")
    assert "has passed" in guest.ask("project", name="Late", expires_at=in_days(-1))
    assert guest.ask("budget", per="day", units=5).startswith("404")

    asked = guest.ask("project", name="Protein\nFolding", expires_at=in_days(900))
    assert (asked["state"], asked["desk"], asked["project"]) == ("pending", "owners", None)
    assert last_letter() == (["owner@acme.example"], "To approve: New project: Protein Folding")
    assert guest.ask("project", **asked["asked"] | {"description": None})["id"] == asked["id"]
    assert "still waiting" in member.ask("project", name="Protein folding")
    assert (owner.inbox(), member.inbox(), guest.inbox()) == ([asked["id"]], [], [])
    stranger = Desk(world, world.customer("rival").owner)
    assert member.look(asked)[:3] == stranger.approve(asked)[:3] == "404"

    term = in_days(90)
    assert owner.approve(asked, expires_at=term, note="One term first")["project"] == "protein-folding"
    project = Project.objects.get(slug="protein-folding")
    assert project.expires_at == term
    assert person.can("manage_project", project)
    assert changes(guest.look(asked))[-1] == ("", term.isoformat())
    assert last_letter() == (["guest@acme.example"], "Approved: New project: Protein Folding")
    assert "One term first" in Letter.objects.last().body


def test_staff_grant_quota_budget_model_and_storage_as_shown(world, acme):
    staff, member, owner = (Desk(world, actor) for actor in (world.staff, acme.member, acme.owner))
    set_quota(world.staff, acme.project, 4, gpu_model="h100")
    set_budget(world.staff, acme.project, "day", 100)
    model = create_model(world.staff, "big", url=ENGINE, tenants=[world.customer("first").tenant])
    spent = {
        "hour": timezone.now(),
        "calls": 1,
        "input_tokens": 50,
        "output_tokens": 50,
        "milliunits": 100_000,
    }
    Spending.objects.create(
        project=acme.project, key=create_key(acme.member, acme.project)[0], endpoint=model, **spent
    )
    volume = create_volume(world.staff, "data", kind="nfs", path="/data", clusters=["hq"])
    create_volume(world.staff, "hidden", kind="nfs", path="/hidden")
    set_storage_quota(world.staff, acme.project, volume, 50)

    wanted = [
        (member.ask("quota", gpus=16, gpu_model="H100"), [("4", "16")]),
        (owner.ask("quota", project=None, gpu_hours="2.5", per="month"), [("No limit", "2.5")]),
        (member.ask("budget", per="day", units=5000), [("100", "5,000")] * 2),
        (member.ask("model", model="big"), [("No access", "All of the tenant's projects may use it")]),
        (member.ask("storage", volume="data", gigabytes=200), [("50", "200")]),
    ]
    assert last_letter()[0] == ["staff@operator.example"]
    assert owner.inbox() == []
    for asked, shown in wanted:
        assert changes(staff.look(asked)) == shown
        assert owner.approve(asked).startswith("403")
        assert staff.approve(asked)["state"] == "approved"
    assert [quota.amount for quota in Quota.objects.all()] == [16, 2.5]
    day = windows_of([acme.project], timezone.now())[acme.project.pk][0]
    assert (day.left, day.next_budget) == (4900, 5000)
    assert usable_models(acme.tenant) == [model]
    assert model.tenants.count() == 2
    assert ProjectFolder.objects.get().quota_gb == 200

    for kind, fields, complaint in [
        ("quota", {"gpus": 16, "gpu_model": "h100"}, None),
        ("quota", {"gpus": 1, "gpu_model": "abacus"}, "No cluster has abacus"),
        ("quota", {"gpus": 1, "cluster": "moon"}, "400"),
        ("quota", {"gpu_hours": 1}, "either `gpus`"),
        ("quota", {"gpus": 1, "project": None}, "Only an owner"),
        ("quota", {"gpus": 1, "reason": " "}, "reason"),
        ("model", {"model": "big"}, "already use"),
        ("storage", {"volume": "hidden", "gigabytes": 1}, "There is no volume hidden. Yours are: data."),
        ("renewal", {"expires_at": in_days(9)}, "never expires"),
        ("wish", {}, "not a valid choice"),
    ]:
        answer = member.ask(kind, **fields)
        assert complaint in answer if complaint else answer["id"] == wanted[0][0]["id"]
    assert Desk(world, acme.viewer).ask("quota", gpus=1).startswith("403")
    assert "member's token" in staff.ask("quota", gpus=1)
    guess = member.ask("model", model="unheard-of")
    assert (guess["effect"]["obstacle"], staff.look(guess)["effect"]["obstacle"]) == (
        "",
        "No shared model has that name.",
    )
    assert "can't be granted" in staff.approve(guess)


def test_owners_decide_reservations_within_the_ceiling_and_staff_those_beyond(world, acme):
    staff, member, owner = (Desk(world, actor) for actor in (world.staff, acme.member, acme.owner))
    time = {"starts": in_days(1), "ends": in_days(2)}
    assert "aren't free" in member.ask("reservation", gpus=64, gpu_model="h100", **time)
    small, other = (member.ask("reservation", gpus=2, gpu_model=m, **time) for m in ("a100", "l40s"))
    large = member.ask("reservation", gpus=16, gpu_model="h100", **time)
    assert [asked["desk"] for asked in (small, other, large)] == ["owners", "owners", "staff"]
    assert changes(small)[0] == ("", "8 A100 GPUs on hq")
    assert not Reservation.objects.exists()

    assert owner.approve(small)["state"] == "approved"
    assert "burst ceiling" in owner.look(other)["effect"]["obstacle"]
    assert owner.approve(other).startswith("409 It can't be granted")
    assert owner.approve(large).startswith("403")
    assert staff.approve(large)["state"] == "approved"
    assert sorted(Reservation.objects.values_list("gpus", flat=True)) == [8, 16]


def test_an_effect_that_has_changed_is_not_approved_and_a_failure_applies_nothing(world, acme, monkeypatch):
    staff, member = Desk(world, world.staff), Desk(world, acme.member)
    set_quota(world.staff, acme.project, 4)
    asked = member.ask("quota", gpus=8)
    set_quota(world.staff, acme.project, 32)
    assert "no longer the same" in staff.approve(asked)
    assert (changes(staff.look(asked)), Quota.objects.get().amount) == ([("32", "8")], 32)

    def refuse(*_):
        raise Refused("No more members.")

    project = member.ask("project", name="Half")
    monkeypatch.setattr("portal.approvals.kinds.projects.set_role", refuse)
    assert staff.approve(project) == "400 No more members."
    assert (staff.look(project)["state"], Project.objects.count()) == ("pending", 1)


def test_nobody_decides_their_own_and_only_they_withdraw_it(world, acme, monkeypatch):
    set_role(world.staff, acme.project, world.staff.user.email, "member")
    staff, owner = Desk(world, world.staff), Desk(world, acme.owner)
    as_member = Desk(world, Actor(world.staff.user, acme.tenant))
    theirs, owners = as_member.ask("quota", gpus=8), owner.ask("project", name="Mine")
    assert last_letter()[0] == ["staff@operator.example"]
    assert staff.inbox() == [owners["id"]]
    assert "their own" in staff.approve(theirs)
    assert "their own" in owner.approve(owners)
    with pytest.raises(Forbidden, match="only viewing"):
        actions.reject(Actor(world.staff.user, acme.tenant, onlooker=True), Approval.objects.first(), "No")

    assert owner.post(f"approvals/{theirs['id']}/withdraw/").startswith("403")
    assert as_member.post(f"approvals/{theirs['id']}/withdraw/")["state"] == "withdrawn"
    assert staff.post(f"approvals/{owners['id']}/reject/", note=" ").startswith("400")
    assert staff.post(f"approvals/{owners['id']}/reject/", note="Use main")["state"] == "rejected"
    assert last_letter() == (["owner@acme.example"], "Rejected: New project: Mine")
    assert "already been rejected by staff@" in staff.approve(owners)

    monkeypatch.setattr(actions, "MOST_WAITING", 2)
    person = newcomer(world, acme)
    guest = Desk(world, person)
    first, _, third = (guest.ask("project", name=name) for name in "abc")
    assert "2 requests waiting" in third
    remove_member(world.staff, acme.tenant, person.user.email)
    assert "no longer a member" in owner.approve(first)
    tasks.tick()
    assert owner.inbox() == []
    with pytest.raises(IntegrityError):
        Approval.objects.filter(pk=theirs["id"]).update(state="approved")


def test_rules_approve_small_requests_and_many_small_ones_gain_nothing(world, acme):
    staff, member, admin = (Desk(world, actor) for actor in (world.staff, acme.member, acme.admin))
    second = create_project(world.staff, acme.tenant, "second", "Second")
    set_role(world.staff, second, "admin@acme.example", "admin")
    for project in (acme.project, second):
        set_quota(world.staff, project, 4)
    set_quota(world.staff, acme.project, 4, per="day")
    rule = {"name": "Small raises", "kind": "quota", "most": 2, "total": 3, "days": 30}
    assert member.post("approval-rules/", **rule).startswith("403")
    assert member.get("approval-rules/").startswith("403")
    made = staff.post("approval-rules/", **rule)

    def state(desk, kind, **fields):
        asked = desk.ask(kind, **fields)
        desk.post(f"approvals/{asked['id']}/withdraw/")
        return asked["state"]

    too_much = [{"gpus": 7}, {"gpus": 1}, {"gpus": 1, "cluster": "hq"}, {"gpu_hours": 5, "per": "day"}]
    assert {state(member, "quota", **fields) for fields in too_much} == {"pending"}
    assert member.ask("quota", gpus=6)["decided_by"] == "rule: Small raises"
    assert last_letter()[0] == ["member@acme.example"]
    assert staff.client.delete(f"/api/v1/approval-rules/{made['id']}/").status_code == 204
    made = staff.post("approval-rules/", **rule)
    staff.post("approval-rules/", **rule, tenant="acme")
    assert state(admin, "quota", project="second", gpus=6) == "pending"
    assert state(admin, "quota", project="second", gpus=5) == "approved"
    assert state(member, "quota", gpus=7) == "pending"
    Approval.objects.update(decided_at=in_days(-31))
    assert state(member, "quota", gpus=7) == "approved"
    assert staff.client.patch(f"/api/v1/approval-rules/{made['id']}/", {"most": None}).json()["most"] is None

    assert "name the tenant" in staff.post("approval-rules/", name="All", kind="project", total=9)
    assert "Name the model" in staff.post("approval-rules/", name="All", kind="model", total=9)
    assert "day, week" in staff.post("approval-rules/", name="All", kind="budget", total=9)
    create_rule(world.staff, "project", world.customer("other").tenant, name="Theirs", total=9)
    assert state(member, "project", name="a", expires_at=in_days(5)) == "pending"
    create_rule(world.staff, "project", acme.tenant, name="Short", most=30, total=1)
    terms = {"b": None, "c": in_days(40), "d": in_days(20), "e": in_days(1)}
    states = [state(member, "project", name=name, expires_at=term) for name, term in terms.items()]
    assert states == ["pending", "pending", "approved", "pending"]

    create_rule(world.staff, "renewal", acme.tenant, name="Grace", total=30)
    set_expiry(world.staff, acme.project, in_days(1))
    assert [state(member, "renewal", expires_at=in_days(n)) for n in (20, 40)] == ["approved", "pending"]
    for name in ("open", "guarded"):
        create_model(world.staff, name, url=ENGINE, tenants=[])
    create_rule(world.staff, "model", name="Open", only="open", total=1)
    assert [state(member, "model", model=name) for name in ("guarded", "open")] == ["pending", "approved"]


def test_racing_approvers_apply_once_and_racing_requests_share_no_allowance(committed, world, acme):
    def race(*calls):
        barrier = Barrier(len(calls))

        def run(call):
            barrier.wait()
            try:
                return call()
            finally:
                connection.close()

        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(run, calls))

    member, admin, staff = (Desk(world, actor) for actor in (acme.member, acme.admin, world.staff))
    owner, owners_other_tab = Desk(world, acme.owner), Desk(world, acme.owner)
    asked = member.ask("reservation", gpus=8, gpu_model="h100", ends=in_days(1))
    answers = race(*(lambda desk=desk: desk.approve(asked) for desk in (owner, owners_other_tab, staff)))
    assert type(answers[0]) is type(answers[1]) is not type(answers[2])
    assert Reservation.objects.count() == Letter.objects.filter(subject__startswith="Approved").count() == 1

    create_rule(world.staff, "project", acme.tenant, name="One", total=1)
    answers = race(lambda: member.ask("project", name="a"), lambda: admin.ask("project", name="b"))
    assert sorted(answer["state"] for answer in answers) == ["approved", "pending"]
