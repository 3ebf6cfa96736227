import socket

import pytest

from federation.slurm.ssh import close_connections
from inference.actions.endpoints import retire_endpoint
from inference.actions.services import create_service
from inference.models import Key, Replica
from inference.runner.proof import gateway_key
from scheduling.actions.policy import set_tier_times
from scheduling.secrets import workload_secret
from tenants.tiers import Tier
from tests.support.serving import ServingLab, call, live, report

SERVICE = """python3 -c '
import json, os
json.dump({n: os.environ.get(n) for n in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "MOORAGE_SECRET", "MINE")},
          open("env.json", "w"))' && exec python3 -m http.server --bind $HOST $PORT"""


def answers(replica):
    return call(replica, body={"max_tokens": 2})["choices"][0]["message"]["content"] == "0 1 "


def test_a_model_loads_on_request_answers_through_the_tunnel_and_is_replaced_when_preempted(lab, tmp_path):
    serving = ServingLab(lab, tmp_path, tunnel=True)
    set_tier_times(lab.staff, Tier.RECLAIMABLE, grace_seconds=20)
    acme = lab.customer(reserved={"a100": 8}, agree=False)
    model = serving.model()
    assert (model.context, live(model)) == (512, [])

    report(model, waiting=100)
    (first,) = serving.reach(model, "ready")
    report(model)
    assert first.port != first.node_port
    assert answers(first)
    assert first.workload.attempts.get().gpu_model == "a100"  # the smaller card

    close_connections()
    serving.step()
    assert answers(live(model)[0])

    training = acme.submit(tier="guaranteed", gpus=8, gpu_model="a100")
    lab.reach(training, "running")
    serving.until(lambda: [r.state for r in live(model)] == ["ready"] and live(model) != [first], "another")
    first.workload.refresh_from_db()
    model.refresh_from_db()
    assert (first.workload.cause, first.workload.attempts.count(), model.failures) == ("preempted", 1, 0)
    (second,) = live(model)
    assert answers(second)

    retire_endpoint(lab.staff, model)
    serving.until(lambda: not live(model), "the replica to stop")
    serving.step()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((second.host, second.port))


def test_engines_that_hang_or_crash_lose_their_gpus_and_a_service_gets_its_key(lab, tmp_path, settings):
    serving = ServingLab(lab, tmp_path)
    acme = lab.customer(agree=False)
    always = {"serving": "always-on", "tier": "reclaimable"}
    crashing = serving.model("crashing", project=acme.project, arguments=["--stand-in", "crash"], **always)
    hanging = serving.model("hanging", arguments=["--stand-in", "hang"], start_seconds=3, **always)
    service = create_service(
        acme.admin, acme.project, "agent", command=SERVICE, environment={"MINE": "1"}, tier="reclaimable"
    )

    serving.reach(crashing, "failing")
    assert "no room in /secret/place" in crashing.reason
    serving.reach(hanging, "failing")
    assert hanging.reason == "It could not be started. The operator's staff can see why."
    hung = Replica.objects.filter(endpoint=hanging).last()
    assert "ready within 3 s" in hung.reason
    serving.until(lambda: hung.workload.attempts.get().ended_at, "its GPU to come free")

    (replica,) = serving.reach(service, "ready")
    assert replica.port == replica.node_port
    assert call(replica, "/env.json") == {
        "OPENAI_API_KEY": gateway_key(workload_secret(replica.pk)),
        "OPENAI_BASE_URL": settings.GATEWAY_URL,
        "MOORAGE_SECRET": None,
        "MINE": "1",
    }
    assert Key.objects.get(workload=replica.workload).project == acme.project
