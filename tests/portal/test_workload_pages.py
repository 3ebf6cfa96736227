import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django_scopes import scopes_disabled

from federation.models import Cluster
from scheduling.models import Attempt, Cause, Workload
from tests.support.pages import body, finish, record_usage, signed_in, start, words

COMMAND = {"source": "command", "command": "python train.py", "project": "main", "gpus": "2", "key": "k"}
SCRIPT = "#!/bin/bash\r\n#SBATCH --gpus=4\r\n#SBATCH --partition=elsewhere\r\nsrun python train.py\r\n"
JSON = {"Accept": "application/json"}


@pytest.fixture
def acme(world):
    return world.customer("acme", reserved={"h100": 8})


@scopes_disabled()
def workloads():
    return list(Workload.objects.order_by("created_at"))


def upload(text=SCRIPT, encoding="utf-16"):
    file = SimpleUploadedFile("train.sbatch", text.encode(encoding))
    return COMMAND | {"source": "upload", "upload": file, "gpus": ""}


def test_every_field_of_the_form_reaches_the_submission(acme):
    Cluster.objects.update(pyxis=True)
    plain = {
        "name": "n",
        "tier": "guaranteed",
        "gpu_model": "h100",
        "cluster": "hq",
        "time": "90",
        "gpus": 2,
        "nodes": 1,
        "cpus": 4,
        "memory": "8G",
        "array": "0-3",
        "dependency": f"afterok:{acme.submit()}",
        "directory": "/data",
        "container_image": "/i.sqsh",
        "container_mounts": "/a:/b",
        "notify": True,
    }
    typed = {"command": "one\r\ntwo", "script": "left behind", "environment": "A=x=y \r\n\r\nB="}
    response = signed_in(acme.member).post("/workloads/new/", COMMAND | plain | typed)
    workload = workloads()[-1]
    assert response.url == f"/workloads/{workload}/"
    assert workload.submission == plain | {"command": "one\ntwo", "environment": {"A": "x=y ", "B": ""}}


def test_a_script_is_pasted_or_uploaded_and_what_was_dropped_is_shown(acme):
    client = signed_in(acme.member)
    client.post("/workloads/new/", COMMAND | {"source": "script", "script": SCRIPT, "gpus": "", "key": "1"})
    page = client.post("/workloads/new/", upload(), follow=True)
    assert [(w.name, w.gpus) for w in workloads()] == [("job", 4), ("train.sbatch", 4)]
    assert "--partition=elsewhere was dropped" in words(page)
    assert "srun python train.py" in words(page)


def test_a_double_click_makes_one_workload(acme):
    client = signed_in(acme.member)
    keys = [re.search(r'name="key" value="(.+?)"', body(client.get("/workloads/new/")))[1] for _ in range(2)]
    urls = [client.post("/workloads/new/", COMMAND | {"key": key}).url for key in (keys[0], *keys)]
    assert urls[0] == urls[1] != urls[2]
    assert len(workloads()) == 2


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"gpus": "99"}, "can never run"),
        ({"gpus": "-1"}, "greater than or equal to 0"),
        ({"environment": "no equals"}, "Line 1 has no equals sign"),
        ({"environment": "1A=b"}, "can't name a variable"),
        ({"source": "script"}, "Paste a script"),
        ({"source": "upload"}, "Choose a file"),
        ({"time": "soon"}, "soon"),
    ],
)
def test_a_refusal_says_why_and_keeps_what_was_typed(acme, wrong, message):
    response = signed_in(acme.member).post("/workloads/new/", COMMAND | {"name": "kept"} | wrong)
    assert response.status_code == 400
    assert message in words(response)
    assert "python train.py</textarea>" in body(response)
    assert 'value="kept"' in body(response)
    assert 'name="key" value="k"' not in body(response)
    assert workloads() == []


def test_a_refused_upload_comes_back_as_a_pasted_script(acme):
    client = signed_in(acme.member)
    page = body(client.post("/workloads/new/", upload() | {"gpus": "99"}))
    assert re.search(r'value="script"[^>]* checked', page)
    assert "#SBATCH --partition=elsewhere" in page
    assert "isn't valid UTF-8" in words(client.post("/workloads/new/", upload("écho", "latin-1")))
    assert "over 1 MB" in words(client.post("/workloads/new/", upload("#" * 1_000_001, "ascii")))


def test_a_check_says_where_it_would_go_and_queues_nothing(acme):
    client = signed_in(acme.member)
    assert "It would go to hq" in words(client.post("/workloads/check/", COMMAND))
    assert "can never run" in words(client.post("/workloads/check/", COMMAND | {"gpus": "99"}))
    assert "Type a command" in words(client.post("/workloads/check/", COMMAND | {"command": ""}))
    assert workloads() == []


def test_a_viewer_looks_but_cannot_submit_cancel_or_resubmit(acme):
    workload, client = acme.submit(), signed_in(acme.viewer)
    assert "Cancel workload" not in words(client.get(f"/workloads/{workload}/"))
    assert "can't submit to any project" in words(client.get("/workloads/new/"))
    assert client.post("/workloads/new/", COMMAND).status_code == 403
    for action in ("cancel", "resubmit"):
        assert client.post(f"/workloads/{workload}/{action}/").status_code == 403
    assert [w.state for w in workloads()] == ["queued"]
    assert signed_in(acme.billing).get(f"/workloads/{workload}/").status_code == 404


def test_a_member_cancels_and_resubmits_once(acme):
    workload, client = acme.submit(), signed_in(acme.member)
    assert "Resubmit" in words(client.post(f"/workloads/{workload}/cancel/", follow=True))
    for _ in range(2):
        client.post(f"/workloads/{workload}/resubmit/", {"key": "once"})
    assert [w.state for w in workloads()] == ["cancelled", "queued"]


def test_a_refused_button_returns_to_its_page_with_the_reason(acme):
    workload = acme.submit()
    finish(workload)
    back = {"Referer": f"http://acme.localhost/workloads/{workload}/"}
    response = signed_in(acme.member).post(f"/workloads/{workload}/cancel/", headers=back, follow=True)
    assert response.request["PATH_INFO"] == f"/workloads/{workload}/"
    assert "has already succeeded" in words(response)


@pytest.mark.parametrize("headers", [{}, {"HX-Request": "true"}])
def test_a_workload_shows_how_it_ended_and_only_the_names_of_its_variables(acme, headers):
    workload = start(acme.submit(environment={"HF_TOKEN": "hush-hush"}), "hq-h100-1", [0])
    finish(workload, Cause.OUT_OF_MEMORY, "It ran out of memory.", exit_code=137)
    record_usage(acme.project, 1234, workload=workload.pk)
    response = signed_in(acme.member).get(f"/workloads/{workload}/", headers=headers)
    for text in (
        "Failed",
        "Cause Out of memory",
        "Exit code 137",
        "GPU-seconds 1,234",
        "HF_TOKEN",
        "hq-h100-1",
    ):
        assert text in words(response)
    assert "hush-hush" not in body(response)


def test_a_job_sent_straight_to_slurm_has_a_page_too(acme):
    workload = Workload.objects.create(project=acme.project, name="by hand", origin="direct")
    client = signed_in(acme.viewer)
    assert "Sent straight to Slurm" in words(client.get(f"/workloads/{workload}/"))
    assert "by hand" in words(client.get("/workloads/"))


def test_output_says_why_it_cannot_be_read(acme):
    workload, client = acme.submit(), signed_in(acme.viewer)
    url = f"/workloads/{workload}/output/"
    assert client.get(url, headers=JSON).json().items() >= {"text": "", "complete": False}.items()
    assert client.get(url, {"offset": "x"}, headers=JSON).status_code == 400
    start(workload, "hq-h100-1", [0])
    with scopes_disabled():
        Attempt.objects.update(stdout="/work/out")
    Cluster.objects.update(state="suspect")
    response = client.get(url, headers=JSON)
    assert response.status_code == 503
    assert "hq is not answering" in response.json()["error"]


def test_the_list_is_filtered_searched_and_paged(acme):
    client = signed_in(acme.viewer)
    needle = start(acme.submit(acme.admin, name="needle"), "hq-h100-1", [0])
    ended = acme.submit(name="ended")
    finish(ended)
    queued = {acme.submit(name="hay").pk for _ in range(26)}

    def found(query):
        return set(re.findall(r'<a id="(w\w{9})"', body(client.get(f"/workloads/?{query}"))))

    for query in (
        "q=NEED",
        f"q={needle}",
        f"q={needle.slurm_job_id}",
        "q=admin@",
        "state=running&project=main",
    ):
        assert found(query) == {needle.pk}, query
    assert found("project=other") == found(f"q={'9' * 30}") == set()
    assert found("state=active") | found("state=active&page=2") == queued | {needle.pk}
    assert 'href="?q=hay&amp;page=2"' in body(client.get("/workloads/?q=hay"))
