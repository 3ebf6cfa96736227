"""A member answers late, wrongly or not at all."""

from datetime import timedelta

import httpx
import pytest

from scheduling import tasks
from scheduling.actions.stopping import cancel_workload
from tenants.models import ChangeRequest
from tests.scheduling.members.crossing import ledger, member, meter, sent, taken
from tests.support import rows
from tests.support.rows import fresh, where


@pytest.mark.parametrize("fault", ["request", "answer", "crash"])
def test_a_submission_that_goes_astray_makes_one_workload(network, home, partner, acme, fault):
    def meddle(path, deliver):
        if path != "workloads/":
            return deliver()
        if fault != "request":
            deliver()
        raise SystemExit if fault == "crash" else httpx.ReadTimeout("timed out")

    ours, network.meddle = acme.submit(gpus=4, gpu_model="h100"), meddle
    tasks.sweep()
    try:
        home.step(2)
    except SystemExit:
        assert fault == "crash"
    assert len(taken(partner)) == (fault != "request")
    assert ours.attempts.get().sent_at
    network.mend()
    home.step(2)
    assert [ours.attempts.get().remote_id] == [workload.pk for workload in taken(partner)]


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_request_that_arrives_very_late_does_no_harm(network, home, partner, acme, cancelled):
    late = []

    def meddle(path, deliver):
        if path != "workloads/":
            return deliver()
        late.append(deliver)
        raise httpx.ReadTimeout("timed out")

    ours, network.meddle = acme.submit(gpu_model="h100"), meddle
    home.step(2)
    network.mend()
    if cancelled:
        cancel_workload(acme.member, ours)
    home.step(2)
    assert late[0]()[0] == 201
    home.step(3)
    (theirs,) = taken(partner)
    assert fresh(ours).state == theirs.state == ("cancelled" if cancelled else "queued")


@pytest.mark.parametrize("fault", ["silence", "revoked", "garbage", "stranger"])
def test_work_on_a_member_that_gives_no_good_answer_is_unknown(network, home, partner, acme, fault):
    ours, theirs = sent(home, partner, acme)
    with partner:
        rows.run(theirs)
    if fault == "silence":
        network.cut()
    elif fault == "garbage":
        network.meddle = lambda path, deliver: (200, b'{"workloads": []}')
    elif fault == "revoked":
        home.give_access(partner, token="mg_wrong")
    else:
        home.give_access(network.site("stranger", {"h100": 1}), "partner")
    home.step(2)
    assert (fresh(ours).state, member().state) == ("unknown", "suspect")
    assert member().last_error
    assert partner.token not in member().last_error
    network.mend()
    home.give_access(partner)
    home.step()
    assert fresh(ours).state == "running"


def test_work_fails_over_from_a_lost_member_and_is_stopped_when_it_returns(network, home, partner, acme):
    blocker = rows.run(acme.submit(gpus=8, gpu_model="a100"))
    ours, theirs = sent(home, partner, acme, gpu_model="")
    with partner:
        rows.run(theirs, ago=timedelta(hours=2))
    home.step()
    rows.end(blocker)
    rows.lose("partner")
    assert where(ours) == ("home-hall", "a100")
    meter(partner, theirs, 7000, ended=True)
    home.step(3)
    assert taken(partner)[0].cancelled_by
    assert ChangeRequest.objects.filter(kind="stop").count() == 1
    (_, _, _, billed), (_, _, waiver, waived) = ledger()
    assert (waiver, billed + waived) == ("waived_gpu_seconds", 7000)
    assert 3600 <= billed < 7000
