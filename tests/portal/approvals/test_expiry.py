from datetime import timedelta

import pytest
from django.utils import timezone

from inference.actions.keys import create_key
from inference.actions.scaling import scale
from inference.actions.services import create_service
from inference.reading.directory import read_grants
from portal.approvals.tasks import tick
from scheduling.actions.reserving import book_reservation
from scheduling.models import Workload
from tenants.actions.members import set_role
from tenants.actions.projects import create_project, set_expiry
from tenants.errors import Conflict, Refused
from tenants.models import Letter, Project
from tests.support.approvals import Desk, in_days
from tests.support.pages import record_usage, signed_in, start, words
from tests.support.serving import live

pytestmark = pytest.mark.usefixtures("unscoped")


def end_term(project):
    """As if its time had come, with nobody there to act."""
    Project.objects.filter(pk=project.pk).update(expires_at=timezone.now())
    project.refresh_from_db()


def closed_because():
    (why,) = {grant.account.closed for grant in read_grants().values()}
    return why


def test_each_warning_is_given_once_in_each_term(world, monkeypatch):
    acme = world.customer("acme")
    began = timezone.now()

    def letters_on(day):
        monkeypatch.setattr(timezone, "now", lambda: began + timedelta(days=day))
        Letter.objects.all().delete()
        tick()
        tick()
        return list(Letter.objects.all())

    set_expiry(acme.owner, acme.project, began + timedelta(days=40))
    assert [len(letters_on(day)) for day in (0, 11, 12, 34, 35, 39.5)] == [0, 1, 0, 1, 0, 1]
    (ended,) = letters_on(40)
    assert (ended.subject, ended.link.rpartition("/requests/")[2]) == (
        "Main has expired",
        "new/renewal/?project=main",
    )
    assert ended.recipients == [f"{role}@acme.example" for role in ("admin", "member", "owner")]
    set_expiry(acme.owner, acme.project, began + timedelta(days=100))
    assert [len(letters_on(day)) for day in (41, 99.5, 99.6)] == [0, 1, 0]


def test_access_continues_while_a_renewal_waits_and_closes_when_the_old_term_ends(world):
    acme = world.customer("acme")
    member, owner, admin = (Desk(world, actor) for actor in (acme.member, acme.owner, acme.admin))
    path, soon = "/api/v1/projects/main/", {"expires_at": in_days(1)}
    assert admin.client.patch(path, soon).status_code == 403
    assert owner.client.patch(path, {"expires_at": in_days(-1)}).status_code == 400
    assert owner.client.patch(path, soon).json()["expired"] is False
    acme.project.refresh_from_db()
    with pytest.raises(Conflict, match="Renew the project first"):
        book_reservation(acme.admin, acme.project, gpus=8, gpu_model="h100", ends=in_days(2))

    renewal = member.ask("renewal", expires_at=in_days(200))
    tick()
    assert "A renewal is waiting" in Letter.objects.last().body
    create_key(acme.member, acme.project)
    batch, notebook = start(acme.submit(), "hq-h100-1", [0]), acme.submit(kind="notebook")
    waiting, slipped = acme.submit(dependency=f"afterok:{batch.pk}"), acme.submit()
    service = create_service(acme.admin, acme.project, "api", command="serve")
    record_usage(acme.project, 3600)
    scale()
    assert (closed_because(), len(live(service))) == ("", 1)

    end_term(acme.project)
    assert "has expired" in closed_because()
    with pytest.raises(Refused, match="The project has expired"):
        acme.submit()
    start(slipped, "hq-h100-1", [1])  # on a cluster that has yet to hear
    scale()
    tick()
    stopped = set(Workload.objects.filter(kept=False).exclude(cancelled_by=""))
    assert stopped == {notebook, slipped}
    assert not Workload.objects.get(pk=waiting.pk).finished
    assert [replica for replica in live(service) if replica.state != "draining"] == []
    assert member.get("projects/main/")["expired"] is True
    assert "It expired on" in words(signed_in(acme.member).get("/projects/main/"))
    assert "3,600 GPU-seconds" in words(signed_in(acme.member).get("/usage/"))
    other = create_project(acme.owner, acme.tenant, "other", "Other")
    set_role(acme.owner, other, acme.member.user.email, "member")
    assert acme.submit(project=other).state == "queued"

    assert owner.approve(owner.look(renewal))["state"] == "approved"
    acme.project.refresh_from_db()
    assert closed_because() == ""
    assert acme.submit().state == "queued"
    scale()
    assert live(service)[-1].state == "pending"


def test_plain_sbatch_is_refused_from_expiry_until_renewal(lab):
    acme = lab.customer(burst=2)
    running = lab.sbatch(acme, "--gres=gpu:1")
    lab.job_when(running, "RUNNING")
    end_term(acme.project)
    lab.agree()
    assert "AssocGrpSubmitJobsLimit" in lab.try_sbatch(acme, "--gres=gpu:1").stderr
    lab.step()
    tick()
    assert Workload.objects.get().cancelled_by == ""
    assert lab.job(running).startswith("RUNNING")

    set_expiry(acme.owner, acme.project, in_days(30))
    lab.agree()
    assert lab.sbatch(acme, "--gres=gpu:1")
