"""Each test that takes a device also runs on CUDA, where there is a GPU."""

import signal
from pathlib import Path

import pytest

from benchmarks.handoff_rig import CHECKOUT, terms, until

pytestmark = pytest.mark.slow

TRAIN = CHECKOUT / "examples" / "train.py"
ALONE = {"MOORAGE_MOVE_DIR": "", "MOORAGE_STATE_DIR": "", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture(params=["cpu", "cuda"])
def device(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("There is no GPU.")
    return request.param


def log_of(jobs, rank=0):
    assert set(jobs[-1].wait()) == {0}, jobs[-1].output()
    lines = "".join(job.output(rank) for job in jobs).splitlines()
    return [line for line in lines if line.startswith(("step", "weights"))]


def test_training_moved_three_times_ends_with_identical_weights(site, device):
    arguments, moves = ("--steps", "300", "--device", device), [terms(n, tls=n != 2) for n in (1, 2, 3)]
    slowly = (*arguments, "--step-seconds", "0.1")
    jobs = [
        site.start(f"after-{n}", *(arguments if n == 3 else slowly), program=TRAIN, receive=agreed)
        for n, agreed in enumerate(moves, 1)
    ]
    for job in jobs:
        job.says("ready")
    jobs.insert(0, site.start("first", *slowly, program=TRAIN))
    until(lambda: "step 2" in jobs[0].output(), jobs[0].output)
    for source, destination, agreed in zip(jobs, jobs[1:], moves, strict=False):
        source.hand_over(destination, agreed)
    assert log_of(jobs) == log_of([site.start("unmoved", *arguments, program=TRAIN, env=ALONE)])


def test_preempted_training_ends_with_identical_weights(site, device):
    arguments = ("--steps", "100", "--device", device)
    first = site.start("first", *arguments, "--step-seconds", "0.2", program=TRAIN)
    until(lambda: "step 2" in first.output(), first.output)
    first.signal(signal.SIGTERM)
    assert first.wait() == [75]
    resumed = log_of([first, site.start("second", *arguments, program=TRAIN)])
    assert resumed == log_of([site.start("unmoved", *arguments, program=TRAIN, env=ALONE)])


def test_data_parallel_ranks_move_together(site):
    agreed = terms(1, tls=True)
    options = {"program": Path(__file__).with_name("ddp_program.py"), "ranks": 3}
    destination = site.start("b", receive=agreed, env={"GLOO_SOCKET_IFNAME": "lo"}, **options)
    destination.says("ready")
    source = site.start("a", env={"GLOO_SOCKET_IFNAME": "lo"}, **options)
    source.hand_over(destination, agreed)
    (site.home / "finish").touch()
    unmoved = site.start("unmoved", env=ALONE, **options)
    for rank in range(3):
        assert log_of([source, destination], rank) == log_of([unmoved], rank)


@pytest.mark.parametrize("staged", [False, True], ids=["directly", "staged"])
def test_a_mostly_frozen_model_is_copied_ahead(site, device, tmp_path, staged):
    """Staged, the host's tensors take the way of a GPU's."""
    program = tmp_path / "frozen.py"
    program.write_text(
        "import os, time, torch, moorage_handoff\n"
        f"moorage_handoff.blocks.TensorBlock.device = torch.device('cpu') if {staged} else None\n"
        f"table = torch.zeros(4096, 2048, dtype=torch.bfloat16, device={device!r})\n"
        "for step in moorage_handoff.Handoff(table=table).steps(4096):\n"
        "    table[step * 61 % 4096] += 1\n"
        "    time.sleep(0 if os.path.exists('finish') else 0.05)\n"
        "assert bool((table == 1).all())\n"
    )
    agreed = terms(1)
    source, destination = site.start("a", program=program), site.start("b", program=program, receive=agreed)
    status = source.hand_over(destination, agreed)
    assert status["pause_bytes"] < status["state_bytes"] / 4
    (site.home / "finish").touch()
    assert destination.wait() == [0], destination.output()


def test_tensors_of_any_type_and_layout_arrive(carry, torch, device):
    def tensors(make):
        return [
            make(4, 6).bfloat16(),
            make(4, 6).t(),
            make(4, 6)[:, ::2],
            make(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
            make(()),
            make(0, 3),
            make(1, 5)[:, 2],
            make(5) > 0,
            torch.complex(make(3), make(3)).conj(),
            make(700_000),
            torch.nn.Parameter(make(3)),
        ]

    source = tensors(lambda *shape: torch.randn(*shape, device=device))
    kept = tensors(lambda *shape: torch.zeros(*shape, device=device))
    in_place, made = list(kept), []
    carry({"all": source}, {"all": in_place})
    carry({"all": source}, {"all": made})
    assert list(map(id, in_place)) == list(map(id, kept))
    for expected, *arrived in zip(source, kept, made, strict=True):
        assert all(torch.equal(one, expected) and one.dtype == expected.dtype for one in arrived)
    assert made[3].stride() == source[3].stride()


def test_tied_weights_schedulers_and_scalers_arrive(carry, torch, device):
    def parts(seed):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 8))
        model.to(device)[2].weight = model[0].weight
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
        scaler = torch.amp.GradScaler(device, growth_interval=2)
        data = torch.Generator(device).manual_seed(seed)
        return {
            "model": model,
            "optimizer": optimizer,
            "scheduler": scheduler,
            "scaler": scaler,
            "data": data,
        }

    def train(model, optimizer, scheduler, scaler, data):
        for _ in range(3):
            optimizer.zero_grad()
            scaler.scale(model(torch.randn(4, 8, generator=data, device=device)).square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
        return [parameter.tolist() for parameter in model.parameters()], scaler.get_scale()

    source, destination, expected = parts(1), parts(2), []
    train(**source)
    carry(source, destination, between=lambda: expected.extend(train(**source)))
    assert list(train(**destination)) == expected
