from dataclasses import replace

import pytest

from scheduling.sbatch import Directive, JobSpec, Shape, read_job
from tests.scheduling.sbatch.recordings import needs_recordings, recorded_headers

pytestmark = needs_recordings

NO_INTERPRETER = "Line 1: the script has no #! line, so it runs with /bin/bash."


def job(options, *, nodes=1, gpus=0, cpus=1, shape=(), policy=(), notes=(), **fields):
    """`gpus` and `cpus` are for each node."""
    sizes = {"nodes": nodes, "max_nodes": nodes, "gpus": nodes * gpus, "gpus_per_node": gpus}
    return JobSpec(
        script="",
        shape=Shape(**sizes | {"cpus": nodes * cpus, "cpus_per_node": cpus} | dict(shape)),
        options=tuple(options.split()),
        policy=tuple(Directive(*row) for row in policy),
        notes=(NO_INTERPRETER, *notes),
        **fields,
    )


EXPECTED = {
    "aalto/mnist.txt": job("--gpus=1", gpus=1, shape={"max_nodes": None}, minutes=15),
    "aws/mpt.txt": job(
        "--nodes=2 --ntasks=2 --ntasks-per-node=1 --gpus-per-node=8 --gpus-per-task=8 --gres=gpu:8 "
        "--exclusive",
        nodes=2, gpus=8, shape={"exclusive": True},
        name="train-mpt", stdout="logs/%x_%j.out", stderr="logs/%x_%j.err",
    ),
    "csc/accelerate.txt": job(
        "--ntasks=1 --cpus-per-task=40 --mem=320G --gres=gpu:4",
        gpus=4, cpus=40, shape={"memory_per_node_mb": 327680}, gpu_model="v100", minutes=15,
        policy=[("account", "proj01", 1), ("partition", "gputest", 2)],
    ),
    "cscs-alps/70b.txt": job(
        "--nodes=512 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=36 --mem=460000 "
        "--signal=SIGUSR2@600",
        nodes=512, gpus=4, cpus=144, shape={"memory_per_node_mb": 460000},
        name="70b-16k", minutes=720, requeue=False,
        stdout="/PATH/TO/long-ctx-70B-runs/slurm_logs/%x-%j.out",
        stderr="/PATH/TO/long-ctx-70B-runs/slurm_logs/%x-%j.err",
        constraint="thp_never&nvidia_vboost_enabled", exclude="nid006539,nid007378,nid006931,nid006726",
        policy=[("account", "proj01", 1), ("partition", "normal", 6)],
        notes=[
            "Line 12: --environment=/PATH/TO/NGC25_01.toml was dropped: it isn't a standard sbatch option."
        ],
    ),
    "huggingface/train.txt": job(
        "--ntasks-per-node=1 --exclusive --gres=gpu:8",
        gpus=8, shape={"exclusive": True}, name="open_r1", minutes=4320, requeue=True,
        stdout="./logs/%x-%j.out", stderr="./logs/%x-%j.err", policy=[("partition", "hopper-prod", 5)],
    ),
    "jean-zay/bloom-176b.txt": job(
        "--nodes=24 --ntasks-per-node=1 --cpus-per-task=64 --hint=nomultithread --gres=gpu:8",
        nodes=24, gpus=8, cpus=64, name="tr11-176B-ml", minutes=6000, constraint="a100", stdout="%x-%j.out",
        policy=[
            ("partition", "gpu_p5", 2), ("reservation", "resv01", 4), ("qos", "qos_gpu-gc", 5),
            ("account", "proj01@a100", 13),
        ],
    ),
    "jean-zay/eval-array.txt": job(
        "--nodes=1 --ntasks-per-node=1 --cpus-per-task=8 --hint=nomultithread --gres=gpu:1",
        gpus=1, cpus=8, name="evaluate_t0", minutes=1200, constraint="a100", stdout="%x-%j.out",
        array="0-9", array_tasks=tuple(range(10)),
        policy=[("reservation", "resv01", 8), ("account", "proj01@a100", 11)],
    ),
    "juelich-vega/juelich.txt": job(
        "--nodes=1 --gres=gpu:1",
        gpus=1, name="setup_venv", minutes=30,
        stdout="horovod_ds_installation.out", stderr="horovod_ds_installation.err",
        policy=[("account", "proj01", 2), ("partition", "develbooster", 6)],
    ),
    "juelich-vega/vega.txt": job(
        "--nodes=2 --gpus-per-node=2 --gres=gpu:2 --cpus-per-task=48 --ntasks-per-node=1",
        nodes=2, gpus=2, cpus=48, name="3dgan_training", minutes=20, mail=True,
        stdout="job.out", stderr="job.err", policy=[("account", "proj01", 2), ("partition", "gpu", 8)],
        notes=["Line 3: --mail-user= was dropped: mail goes to the member who submits the workload."],
    ),
    "mila/imagenet.txt": job(
        "--ntasks=1 --cpus-per-task=4 --gpus-per-task=1 --mem-per-gpu=16G --tmp=200G",
        gpus=1, cpus=4, shape={"memory_per_gpu_mb": 16384}, gpu_model="l40s", minutes=120,
        stdout="checkpoints/%j/out.txt",
    ),
    "mila/tasks-per-gpu.txt": job(
        "--ntasks=2 --ntasks-per-gpu=2 --cpus-per-task=4 --gres=gpu:1 --mem-per-gpu=16G",
        gpus=1, cpus=8, shape={"memory_per_gpu_mb": 16384}, gpu_model="l40s", minutes=15,
    ),
    "olcf/frontier.txt": job(
        "--nodes=2",
        nodes=2, name="gpt_frontier", minutes=20,
        stdout="logs/gpt_oscar_fsdp_2N-%j.o", stderr="logs/gpt_oscar_fsdp_2N-%j.e",
        policy=[("account", "proj01", 1), ("partition", "batch", 6)],
    ),
}  # fmt: skip


def test_every_recording_has_an_expectation():
    assert recorded_headers().keys() == EXPECTED.keys()


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_recorded_header_is_read_exactly(name, line_end):
    header = recorded_headers()[name]
    script = "#!/bin/bash\n" + ("\n" + header).replace("\n#SBATCH", "\n##SBATCH")[1:]
    assert read_job(header.replace("\n", line_end)) == replace(EXPECTED[name], script=script)


@pytest.mark.parametrize("gpus", [0, 1, 3, 16])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_recorded_header_takes_any_number_of_gpus(name, gpus):
    spec = read_job(recorded_headers()[name], [Directive("gpus", str(gpus))])
    assert (spec.shape.gpus, spec.gpu_model) == (gpus, EXPECTED[name].gpu_model if gpus else "")
