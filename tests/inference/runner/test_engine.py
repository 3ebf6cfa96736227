import os
import signal
import socket
import stat
from pathlib import Path

import psutil
import pytest

from inference.runner import proof, status
from tests.inference.runner.jobs import BEARER, SECRET, heard, model_plan, service_plan
from tests.portal.sandbox.observe import living

AWKWARD = ["--chat-template", "{port}", "$(touch ran) ''' \"\"\" \\ é 😀\n#SBATCH --qos=high\r\n"]


def processes_of(job):
    return [psutil.Process(pid) for pid in job.wait(lambda: job.starts, "the engine's start")[0]["pids"]]


def test_the_engine_gets_peoples_text_as_it_is_and_its_key_only_in_the_environment(node):
    job = node.serve(model_plan(node.model, arguments=AWKWARD), SLURM_CPUS_ON_NODE="4096", LC_ALL="C")
    [start] = job.starts
    argv, key = start["argv"], proof.engine_key(SECRET)
    assert argv[-3:] == AWKWARD
    assert argv[argv.index("--model") + 1] == str(node.model / "tiny.gguf")
    assert argv[argv.index("-t") + 1] == str(len(os.sched_getaffinity(0)))
    assert start["env"]["LLAMA_API_KEY"] == key
    assert SECRET not in start["env"].values()
    assert key not in " ".join(argv) + job.read("script") + job.log + job.read(status.FILE)
    assert os.getsid(start["pids"][0]) != os.getsid(job.process.pid)
    assert job.status.cache is None


def test_a_service_is_told_its_port_and_keys_and_nothing_of_it_outlives_the_runner(node):
    job = node.serve(service_plan("llama-server 'two words'; true", health_path=""), FAKE="daemon")
    [start] = job.starts
    assert start["argv"] == ["two words"]
    assert start["env"]["HOST"] == "127.0.0.1"
    assert start["env"]["MOORAGE_SERVICE_TOKEN"] == proof.engine_key(SECRET)
    assert start["env"]["OPENAI_API_KEY"] == proof.gateway_key(SECRET)
    assert "MOORAGE_SECRET" not in start["env"]
    assert job.request("GET", "/").read().decode() == BEARER["Authorization"]
    processes = processes_of(job)
    os.kill(processes[0].pid, signal.SIGKILL)
    assert job.failure().startswith("The service ended with status 0.")
    assert living(processes) == []


def test_with_an_image_srun_starts_vllm_on_a_socket_that_only_the_job_can_reach(node):
    node.install("srun", 'printf "%s\\n" "$@" > step; while [[ $1 == --* ]]; do shift; done; exec "$@"')
    (node.model / "model.safetensors").touch()
    plan = model_plan(node.model, engine="vllm", image="vllm/vllm-openai:latest")
    job = node.serve(plan, SLURM_CPUS_PER_TASK="8")
    [start] = job.starts
    assert start["argv"][:3] == ["serve", str(node.model), "--uds"]
    private = Path(start["argv"][3]).parent
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    step = dict(line.split("=", 1) for line in job.read("step").splitlines() if "=" in line)
    assert step["--container-image"] == "vllm/vllm-openai:latest"
    assert step["--container-mounts"] == f"{node.model}:{node.model}:ro,{private}:{private}"
    assert step["--cpus-per-task"] == "8"
    assert "VLLM_API_KEY" in step["--container-env"].split(",")
    assert start["env"]["VLLM_API_KEY"] not in job.read("step")
    assert job.request("GET", "/").status == 200
    assert job.stop() == 0
    assert not private.exists()


def test_a_neighbour_that_wins_the_port_is_sent_nothing_and_the_engine_gets_another(node):
    job = node.run(hold=True)
    [first] = processes_of(job)
    with socket.create_server(("127.0.0.1", job.starts[0]["port"])) as neighbour:
        job.reach(status.READY)
        assert job.request("GET", "/").status == 200
        neighbour.setblocking(False)
        with pytest.raises(BlockingIOError):
            neighbour.accept()
    assert len({start["port"] for start in job.starts}) == 2
    assert living([first]) == []


def test_an_engine_that_is_missing_or_crashes_while_starting_fails_with_the_cause(node):
    crashed = node.run(FAKE="crash").failure()
    assert crashed == "The engine ended with status 3 as it was starting: error loading model: no such tensor"
    node.install("llama-server", "echo bind: Address already in use; exit 1")
    assert "found its port taken 5 times" in node.run().failure()
    (node.bin / "llama-server").unlink()
    assert "There is no llama-server on the job's PATH" in node.run().failure()


def test_a_crash_while_serving_leaves_its_kind_in_the_log_but_no_prompt(node):
    job = node.serve()
    assert heard(job.connect(then=b"GET /crash HTTP/1.1\r\n\r\n")) == b""
    assert job.failure() == "The engine ended with status 4. The replica's log may say why."
    assert "OutOfMemoryError" in job.log
    assert "private" not in job.log


def test_an_engine_that_hangs_while_starting_is_killed_at_the_deadline(node):
    job = node.run(model_plan(node.model, start_seconds=3), hold=True, FAKE="stubborn daemon")
    processes = processes_of(job)
    detail = job.failure()
    assert "wasn't ready within 3 seconds" in detail
    assert detail.endswith("still loading")
    assert living(processes) == []


@pytest.mark.parametrize(("number", "code"), [(signal.SIGUSR1, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_signal_while_starting_ends_the_runner_and_the_engine(node, number, code):
    job = node.run(hold=True, FAKE="stubborn")
    processes = processes_of(job)
    job.process.send_signal(number)
    assert job.process.wait(30) == code
    job.wait(lambda: not living(processes), "the engine to end")


def test_an_unwell_engine_leaves_the_routes_may_recover_and_fails_if_it_does_not(node):
    job = node.serve(model_plan(node.model)._replace(check_seconds=0.05, unwell_seconds=2))
    conditions = job.watch()
    assert next(conditions) == proof.READY
    (job.folder / "unwell").touch()
    assert next(conditions) == proof.UNWELL
    (job.folder / "unwell").unlink()
    assert next(conditions) == proof.READY
    link = job.connect()
    (job.folder / "unwell").touch()
    assert job.failure() == "The engine was unwell for 2 seconds: /health answers 503."
    assert heard(link) == b""
