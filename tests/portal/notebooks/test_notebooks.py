"""Starting, seeing and stopping notebooks, and signing in to the hub, on a fleet of rows."""

import re
from datetime import timedelta
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.volumes import create_volume
from portal.notebooks import tasks
from portal.notebooks.actions import change
from portal.notebooks.checks import check_hub
from portal.notebooks.hub.framing import state_of
from portal.notebooks.hub.records import Place
from portal.notebooks.logins import issue_code
from scheduling.actions.placing import place_waiting
from scheduling.actions.quotas import set_quota
from scheduling.actions.stopping import cancel_workload
from scheduling.models import Workload
from scheduling.models.notebooks import HubLogin, Notebook
from scheduling.secrets import workload_secret
from scheduling.waits import BEING_PREEMPTED
from tenants.access import Actor
from tenants.actions.members import set_role
from tenants.errors import Forbidden
from tenants.models import Project
from tests.support.pages import body, finish, signed_in, start, visitor, words

NOTEBOOKS, PROFILES = "/api/v1/notebooks/", "/api/v1/notebook-profiles/"
STATE = "s" * 43


@scopes_disabled()
def row(notebook_id):
    return Notebook.objects.select_related("workload__project__tenant").get(pk=notebook_id)


@scopes_disabled()
def make_ready(notebook_id):
    start(row(notebook_id).workload, "hq-a100-1", [0])
    change(row(notebook_id), state="ready", host="node", port=2000, folder="/data/projects/acme_main")


def ask(what, secret="s" * 32, host="localhost", **given):
    return visitor(host).post(f"/hub-api/{what}", given, headers={"Authorization": f"Bearer {secret}"})


def code_for(browser, state=STATE):
    onward = re.search(r'url=([^"]+)"', body(browser.get("/notebooks/sign-in/", {"state": state})))[1]
    assert onward.startswith("http://notebooks_hub.localhost/hub/callback?")
    return dict(parse_qsl(urlsplit(unescape(onward)).query))["code"]


def test_a_notebook_is_a_members_workload_in_the_projects_folder_and_only_they_get_its_link(world):
    acme = world.customer("acme")
    with scopes_disabled():
        create_volume(world.staff, "data", kind="nfs", path="/data", clusters=["hq"], public=True)
    member, admin = world.api(acme.member), world.api(acme.admin)
    assert [profile["gpus"] for profile in member.get(PROFILES).json()] == [1, 1, 1, 0]
    assert world.api(acme.viewer).post(NOTEBOOKS, {"project": "main"}).status_code == 403
    assert "The profiles are: a100" in member.post(NOTEBOOKS, {"project": "main", "profile": "x"}).text

    made = member.post(NOTEBOOKS, {"project": "main"}).json()
    workload = row(made["id"]).workload
    assert (made["state"], made["url"], made["cluster"], made["tier"]) == ("queued", None, "hq", "flexible")
    assert (workload.kind, workload.user_id, workload.restart) == ("notebook", acme.member.user.pk, "nobody")
    assert (workload.gpus, workload.minutes, workload.submission["volumes"]) == (1, 240, ["data"])
    assert "/data/projects/acme_main" in workload.submission["script"]
    assert workload_secret(workload.pk) not in str(workload.submission)
    assert member.post(NOTEBOOKS, {"project": "main"}).status_code == 409

    make_ready(made["id"])
    path = f"{NOTEBOOKS}{made['id']}/"
    assert member.get(path).json()["url"] == "http://notebooks_hub.localhost/hub/enter?tenant=acme"
    assert admin.get(path).json()["url"] is None
    assert world.api(acme.viewer).get(path).status_code == 404
    for _ in range(2):
        assert admin.post(f"{path}stop/").json()["reason"] == "It was stopped by admin@acme.example."
    assert row(made["id"]).workload.cancelled_by == "admin@acme.example"

    # Only campus has these, and it doesn't mount the volume.
    elsewhere = member.post(NOTEBOOKS, {"project": "main", "profile": "l40s"}).json()
    assert (elsewhere["cluster"], row(elsewhere["id"]).workload.submission.get("volumes")) == ("campus", None)
    assert [n["id"] for n in member.get(NOTEBOOKS, {"state": "stopped"}).json()["results"]] == [made["id"]]


def test_staffs_profiles_replace_the_derived_ones_and_quotas_bound_them(world):
    acme = world.customer("acme")
    staff, member = world.api(world.staff), world.api(acme.member)
    big = {"name": "big", "title": "Four H100s", "gpus": 4, "gpu_model": "h100", "hours": 2}
    assert member.post(PROFILES, big).status_code == 403
    wrongs = {"gpus": 9}, {"gpus": 10**30}, {"gpu_model": "z1"}, {"tier": "x"}, {"hours": 0}, {"command": "'"}
    assert [staff.post(PROFILES, big | wrong).status_code for wrong in wrongs] == [400] * len(wrongs)
    assert [staff.post(PROFILES, big).status_code for _ in range(2)] == [201, 409]
    assert staff.patch(f"{PROFILES}big/", {"idle_minutes": 5}).json()["idle_minutes"] == 5
    assert [(p["name"], p["derived"]) for p in member.get(PROFILES).json()] == [("big", False)]

    made = member.post(NOTEBOOKS, {"project": "main"}).json()
    assert (made["gpus"], made["idle_minutes"], row(made["id"]).workload.minutes) == (4, 5, 120)
    with scopes_disabled():
        set_quota(world.staff, acme.project, 2)
    assert "quota" in world.api(acme.admin).post(NOTEBOOKS, {"project": "main"}).json()["error"]["message"]

    office = visitor("localhost", world.staff.user)
    fields = {"name": "two", "title": "Two", "gpus": 2, "hours": 1, "idle_minutes": 0, "tier": ""}
    assert office.post("/admin/scheduling/notebookprofile/add/", fields).status_code == 302
    assert "member@acme.example" in words(office.get(f"/admin/scheduling/notebook/{made['id']}/change/"))
    assert staff.delete(f"{PROFILES}big/").status_code == 204
    assert [profile["name"] for profile in member.get(PROFILES).json()] == ["two"]


def test_the_page_shows_the_wait_then_the_link_and_then_why_it_stopped(world, settings):
    acme = world.customer("acme", burst=64)
    running = start(acme.submit(gpus=8, gpu_model="a100"), "hq-a100-1", range(8))
    earlier = acme.submit(gpus=8, gpu_model="a100")
    browser = signed_in(acme.member)
    assert "A notebook needs a project" in words(signed_in(acme.viewer).get("/notebooks/"))
    assert browser.post("/notebooks/", {"project": "main", "profile": "nothing"}).status_code == 400

    waiting = browser.post("/notebooks/", {"project": "main", "profile": "a100-40gb"}, follow=True)
    notebook = waiting.context["live"]
    assert notebook.workload.reason in words(waiting)
    assert "1 workload has waited longer" in words(waiting)
    assert "Open JupyterLab" not in words(waiting)

    def notice():
        return state_of(Place(**ask("roster").json()["result"][0]))["notice"]

    def refresh():
        return browser.get("/notebooks/", {"live": notebook.pk}, headers={"HX-Request": "true"})

    finish(running)
    with scopes_disabled():
        cancel_workload(acme.member, earlier)
        place_waiting()
    make_ready(notebook.pk)
    assert "Open JupyterLab" in words(refresh())
    assert notice() == ""
    with scopes_disabled():
        Workload.objects.filter(pk=notebook.pk).update(started_at=timezone.now() - timedelta(minutes=230))
        assert notice() == "It reaches its time limit in 10 min. Save your work."
        Workload.objects.filter(pk=notebook.pk).update(reason=BEING_PREEMPTED)
        assert notice() == "It is being preempted. Save your work."
    long_ago = timezone.now() - timedelta(minutes=1)
    finish(row(notebook.pk).workload, "preempted", "It was preempted.", ended_at=long_ago)
    tasks.tick()
    assert refresh()["HX-Refresh"] == "true"
    after = words(browser.get("/notebooks/"))
    assert "has stopped. It was preempted. What you saved is in /data/projects/acme_main" in after
    settings.HUB_URL = ""
    assert "not set up here" in words(browser.get("/notebooks/"))
    assert world.api(acme.member).post(NOTEBOOKS, {"project": "main"}).status_code == 409


def test_a_code_works_once_briefly_for_its_own_state_and_only_the_hub_can_redeem_it(world):
    acme = world.customer("acme")
    browser = signed_in(acme.member)
    assert browser.get("/notebooks/sign-in/", {"state": "<short>"}).status_code == 400
    with pytest.raises(Forbidden):
        issue_code(Actor(world.staff.user, acme.tenant, onlooker=True), "session", STATE)

    code = code_for(browser)
    assert ask("redeem", "wrong", code=code, state=STATE).status_code == 404
    assert ask("redeem", host=acme.host, code=code, state=STATE).status_code == 404
    assert ask("redeem", code=code, state="t" * 43).status_code == 403
    assert ask("redeem", code="", state="").status_code == 403
    login = ask("redeem", code=code, state=STATE).json()["result"]
    assert login["user"] == f"acme-{acme.member.user.pk}"
    assert ask("redeem", code=code, state=STATE).status_code == 403

    late = code_for(browser)
    with scopes_disabled():
        HubLogin.objects.update(issued_at=timezone.now() - timedelta(seconds=61))
    assert ask("redeem", code=late, state=STATE).status_code == 403

    world.customer("other")
    assert ask("start", login="guess", project="main").status_code == 403
    assert ask("start", login=login["id"], project="other/main").status_code == 404
    assert ask("start", login=login["id"], project="\0").status_code == 400
    assert (
        row(ask("start", login=login["id"], project="main").json()["result"]).user_id == acme.member.user.pk
    )


def test_someone_whose_logins_were_once_ended_can_sign_in_to_the_hub(world):
    member = world.customer("acme").member
    member.user.login_epoch = 1
    member.user.save()
    assert ask("redeem", code=code_for(signed_in(member)), state=STATE).status_code == 200


@pytest.mark.parametrize("event", ["signs out", "changes password", "is made a viewer", "project expires"])
def test_the_hub_is_told_at_once_when_someone_may_no_longer_use_their_notebook(world, event):
    acme = world.customer("acme")
    browser = signed_in(acme.member)
    login = ask("redeem", code=code_for(browser), state=STATE).json()["result"]["id"]
    notebook = ask("start", login=login, project="main").json()["result"]
    make_ready(notebook)
    (place,) = ask("roster").json()["result"]
    assert (place["ready"], place["logins"], place["secret"]) == (True, [login], workload_secret(notebook))

    with scopes_disabled():
        if event == "signs out":
            browser.logout()
        elif event == "changes password":
            acme.member.user.set_password("another password")
            acme.member.user.save()
        elif event == "is made a viewer":
            set_role(world.staff, acme.project, acme.member.user.email, "viewer")
        else:
            Project.objects.update(expires_at=timezone.now())
    roster = ask("roster").json()["result"]
    tasks.tick()
    if event in ("signs out", "changes password"):
        assert (roster[0]["logins"], row(notebook).state) == ([], "ready")
        assert ask("whoami", login=login).status_code == 403
    else:
        assert (roster, row(notebook).state) == ([], "stopped")
        assert row(notebook).workload.cancelled_by


def test_the_hub_may_not_share_the_portals_domain():
    check_hub("https://notebooks.example.net", "s" * 32, "gpu.example.org")
    for url in ("https://hub.gpu.example.org", "https://gpu.example.org:8443", "https://example.org", "hub"):
        with pytest.raises(ImproperlyConfigured, match="MOORAGE_HUB_URL"):
            check_hub(url, "s" * 32, "gpu.example.org")
    with pytest.raises(ImproperlyConfigured, match="MOORAGE_HUB_SECRET"):
        check_hub("https://notebooks.example.net", "short", "gpu.example.org")
