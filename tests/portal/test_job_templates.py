"""The scripts that the submit page offers."""

import json
import os
import re
import signal
import subprocess
from html import unescape

from django_scopes import scopes_disabled

from scheduling.job_templates import find_template
from scheduling.models import Workload
from tests.support.pages import body, signed_in


def test_the_page_fills_in_a_template_and_submits_it_unchanged(world):
    acme = world.customer("acme")
    client = signed_in(acme.member)
    page = body(client.get("/workloads/new/?project=main&template=evaluation"))
    script = unescape(re.search(r'<textarea name="script".*?>\n(.*?)</textarea>', page, re.S)[1])
    assert '<option value="evaluation" selected>' in page
    assert 'href="?project=main&amp;template=sweep"' in page
    fields = {"project": "main", "source": "script", "kind": "evaluation"}
    client.post("/workloads/new/", fields | {"script": script.replace("\n", "\r\n")})
    with scopes_disabled():
        workload = Workload.objects.get()
    assert (workload.name, workload.kind, workload.gpus, workload.minutes) == (
        "evaluation",
        "evaluation",
        1,
        15,
    )
    assert client.get("/workloads/new/?template=../secrets").status_code == 404


def test_each_template_that_the_api_lists_runs_on_slurm(lab):
    acme = lab.customer()
    templates = lab.api(acme.member).get("/api/v1/job-templates/").json()
    runs = {row["slug"]: acme.submit(script=row["script"], kind=row["kind"]) for row in templates}
    for workload in runs.values():
        assert lab.reach(workload, "succeeded").notes == []
    assert re.search(r"GPUs: \d.*epoch 20: loss 0\.0", lab.output(runs["training"]), re.S)
    assert "100 cases, mean error 0.1000" in lab.output(runs["evaluation"])
    assert any("Best of 6 so far" in lab.output(runs["sweep"], task=task) for task in (5, 4, 3, 2, 1, 0))


def test_training_and_evaluation_go_on_from_where_they_were_stopped(tmp_path):
    def begin(slug, **variables):
        environment = os.environ | {"MOORAGE_STATE_DIR": str(tmp_path)} | variables
        script = find_template(slug).script
        return subprocess.Popen(["bash", "-c", script], env=environment, stdout=subprocess.PIPE, text=True)

    checkpoint, results = tmp_path / "checkpoint.json", tmp_path / "results.jsonl"
    with begin("training", EPOCHS="1000000") as training:
        next(line for line in training.stdout if line.startswith("epoch 30"))
        training.send_signal(signal.SIGUSR1)
        training.communicate()
    assert training.returncode == 1
    epoch = json.loads(checkpoint.read_text())["epoch"]
    lines = begin("training", EPOCHS=str(epoch + 1)).communicate()[0].splitlines()
    assert (lines[0], lines[2].partition(":")[0]) == (f"Resuming after epoch {epoch}", f"epoch {epoch + 1}")

    results.write_text('{"expected": 1, "output": 1}\n{"expec')
    assert "100 cases, mean error 0.00" in begin("evaluation", CHECKPOINT=str(checkpoint)).communicate()[0]
    assert results.read_text().startswith('{"expected": 1, "output": 1}\n{"input": -0.98')
