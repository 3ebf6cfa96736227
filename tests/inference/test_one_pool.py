"""The real gateway, replicas on real Slurm behind the SSH tunnel, and training that wants their GPUs."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai

from inference.actions.keys import create_key
from inference.actions.metering import keep_ledger
from inference.models import Call, Replica
from scheduling.actions.policy import set_tier_times
from tenants.tiers import Tier
from tests.support.gateway import running_gateway
from tests.support.serving import ServingLab, live

WHOLE = "".join(f"{number} " for number in range(20))


def test_preempting_one_of_two_replicas_under_streaming_load_fails_no_request(committed, lab, tmp_path):
    serving = ServingLab(lab, tmp_path, tunnel=True)
    set_tier_times(lab.staff, Tier.RECLAIMABLE, grace_seconds=30)
    acme = lab.customer(reserved={"a100": 8}, agree=False)
    model = serving.model(min_replicas=2, max_replicas=2, tier="reclaimable", arguments=["--pace", "0.05"])
    key, stop, answered_by = create_key(acme.member, acme.project)[1], threading.Event(), Counter()

    def load(url):
        client = openai.OpenAI(base_url=url, api_key=key, max_retries=0)
        while not stop.is_set():
            asked = {"messages": [{"role": "user", "content": "Count"}], "max_tokens": 20, "stream": True}
            chunks = list(client.chat.completions.create(model="small", **asked))
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == WHOLE
            answered_by[chunks[0].id] += 1

    def answering(count):
        return len(answered_by) == count or any(each.done() for each in loads)

    with running_gateway() as url, ThreadPoolExecutor(4) as threads:
        loads = [threads.submit(load, url) for _ in range(4)]
        try:
            serving.until(lambda: answering(2), "both replicas to answer")
            assert all(replica.port != replica.node_port for replica in live(model))
            training = acme.submit(tier="guaranteed", gpus=7, gpu_model="a100")
            serving.until(lambda: answering(3), "the replacement to answer")
            lab.reach(training, "running")
        finally:
            stop.set()
        assert [each.result() for each in loads] == [None] * 4
    keep_ledger()
    assert sorted(Replica.objects.values_list("workload__cause", flat=True)) == ["", "", "preempted"]
    assert set(Call.objects.values_list("outcome", "output_tokens", "estimated")) == {("answered", 20, False)}
