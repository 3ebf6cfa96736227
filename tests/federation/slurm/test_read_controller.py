"""Jobs and nodes. Odd values here are those that Slurm 22.05.8 printed, unless they are lists or dicts."""

import json
import time

import pytest

from federation.slurm.read.jobs import read_queue
from federation.slurm.read.nodes import read_nodes
from federation.slurm.records import Gpus, HeldGpus, Node, NodeState

RUNNING = {"job_id": 7, "job_state": "RUNNING", "nodes": "n1", "start_time": 100, "end_time": 400}


def job(**fields):
    [found] = read_queue(json.dumps({"errors": [], "jobs": [RUNNING | fields]}))
    return found


def node(**fields):
    [found] = read_nodes(json.dumps({"nodes": [{"name": "n1", "state": "idle"} | fields]}))
    return found


def wrapped(number, **flags):
    return {"set": True, "infinite": False, "number": number} | flags


def test_an_empty_queue_is_an_answer():
    assert read_queue('{"errors": [], "jobs": []}') == []


@pytest.mark.parametrize(
    ("printed", "state"),
    [
        ("NODE_FAIL", "node_failed"),
        ("OUT_OF_MEMORY", "out_of_memory"),
        ("REQUEUE_HOLD", "pending"),
        (["RUNNING", "CONFIGURING"], "starting"),
        (["CANCELLED", "COMPLETING"], "completing"),
        (["PENDING", "REQUEUED"], "requeued"),
        (["PENDING", "LAUNCH_FAILED"], "pending"),
        (["RUNNING", "A_NEW_FLAG"], "running"),
        ("A_NEW_STATE", "unknown"),
    ],
)
def test_job_states_and_flags_reduce_to_one_state(printed, state):
    assert job(job_state=printed).state == state


@pytest.mark.parametrize(
    ("fields", "times"),
    [
        ({}, (100, None)),
        ({"job_state": "PENDING"}, (None, None)),
        ({"job_state": "FAILED"}, (100, 400)),
        ({"job_state": "CANCELLED", "nodes": "", "start_time": 400}, (None, 400)),
        ({"job_state": "COMPLETING", "restart_cnt": 0}, (100, 400)),
        ({"job_state": "COMPLETING", "restart_cnt": 1, "end_time": 6093144915}, (None, None)),
    ],
)
def test_estimates_are_not_taken_for_times(fields, times):
    found = job(**fields)
    assert tuple(moment and moment.timestamp() for moment in (found.started, found.ended)) == times


@pytest.mark.parametrize(
    ("printed", "status"),
    [
        (768, (3, 0)),
        (9, (0, 9)),
        (139, (0, 11)),
        (0xFFFFFFFE, (0, 0)),
        (wrapped(256), (1, 0)),
        ({"status": ["ERROR"], "return_code": wrapped(3)}, (3, 0)),
        ({"status": "SIGNALED", "return_code": None, "signal": {"signal_id": 9}}, (0, 9)),
    ],
)
def test_exit_codes_and_signals_are_told_apart(printed, status):
    found = job(exit_code=printed)
    assert (found.exit_code, found.signal) == status


@pytest.mark.parametrize(
    "printed", [None, -1, 0xFFFFFFFE, 0xFFFFFFFF, wrapped(0, set=False), wrapped(0, infinite=True)]
)
def test_a_sentinel_is_no_time_limit(printed):
    assert job(time_limit=printed).minutes is None


def test_task_zero_is_not_the_record_of_the_waiting_tasks():
    assert job(array_job_id=5, array_task_id=0).array_task == 0
    assert job(array_job_id=5, array_task_id=None).array_task is None


def test_a_victim_is_marked_while_it_still_runs():
    assert job(preempt_time=200).preempted
    assert not job(preempt_time=0).preempted


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        ({"tres_alloc_str": "gres/gpu:a100=1,gres/gpu=1"}, (1, "a100")),
        ({"tres_alloc_str": "gres/gpu:a100=2"}, (2, "a100")),
        ({"tres_alloc_str": "gres/gpu=3,gres/gpu:a100=2,gres/gpu:h100=1"}, (3, "")),
        ({"tres_alloc_str": "gres/gpu=3,gres/gpu:a100=2"}, (3, "")),
        ({"tres_alloc_str": "gres/gpumem=80G,gres/gpuutil=99,gres/shard=4,gres/mps=50"}, (0, "")),
        ({"tres_alloc_str": "gres/gpu=8", "tres_req_str": "gres/gpu=1"}, (8, "")),
        ({"tres_alloc_str": "gres/gpu=2", "gres_detail": ["gpu:h100:2(IDX:0,2)"]}, (2, "h100")),
        ({"gres_detail": ["gpu(IDX:0-2),shard:h100:4(4/8,0/8)"]}, (3, "")),
        ({"gres_detail": ["gpu:a100(CNT:2)"]}, (2, "a100")),
    ],
)
def test_allocated_gpus_are_counted_once(fields, gpus):
    found = job(**fields)
    assert (found.gpus, found.gpu_model) == gpus


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        ({"tres_req_str": "gres/gpu=4", "tres_alloc_str": "gres/gpu=8"}, (4, "")),
        ({"tres_per_node": "gres:gpu:2", "node_count": 3}, (6, "")),
        ({"tres_per_node": "gpu"}, (1, "")),
        ({"tres_per_node": "gres/gpu:3090ti"}, (1, "3090ti")),
        ({"tres_per_task": "cpu=4,gres/gpu:1g.5gb=2", "tasks": 3}, (6, "1g.5gb")),
        ({"tres_per_socket": "gres/gpu:2", "sockets_per_node": 2, "node_count": 2}, (8, "")),
        ({"tres_per_socket": "gres/gpu:2", "sockets_per_node": 0xFFFE}, (2, "")),
        ({"tres_per_job": "gres/gpu:8", "tres_per_node": "gres/gpu:4", "node_count": 2}, (8, "")),
        ({"tres_per_node": "gres/shard:2,gres/gpumem:10G"}, (0, "")),
    ],
)
def test_a_waiting_job_shows_the_gpus_it_asks_for(fields, gpus):
    found = job(job_state="PENDING", **fields)
    assert (found.gpus, found.gpu_model, found.held) == (*gpus, ())


def test_each_node_gets_its_own_share_however_long_its_name():
    name = "x" * 39
    found = job(nodes=f"{name}[1-3]", gres_detail=["gpu:3(IDX:0-1,3)", "", "gpu:1(IDX:7)"])
    assert found.gpus == 4
    assert found.held == (HeldGpus(f"{name}1", 3, (0, 1, 3)), HeldGpus(f"{name}3", 1, (7,)))


def test_without_details_gpus_are_spread_over_the_nodes():
    found = job(nodes="n[1-2]", tres_alloc_str="gres/gpu=3")
    assert found.held == (HeldGpus("n1", 2, ()), HeldGpus("n2", 1, ()))


def test_a_completing_job_holds_nothing():
    found = job(job_state="COMPLETING", tres_alloc_str="gres/gpu=2")
    assert (found.gpus, found.held) == (2, ())


def test_thousands_of_jobs_are_read_in_about_a_second():
    entry = RUNNING | {"nodes": "n[1-2]", "gres_detail": ["gpu:h100:2(IDX:0-1)"] * 2}
    text = json.dumps({"jobs": [entry | {"job_id": number} for number in range(5000)]})
    began = time.process_time()
    assert sum(each.gpus for each in read_queue(text)) == 20_000
    assert time.process_time() - began < 2


def test_a_node_is_read_whole():
    assert node(
        state="mixed",
        state_flags=["DRAIN"],
        cpus=16,
        real_memory=16000,
        gres="gpu:h100:4(S:0,1),gpu:h100:4(S:2),shard:h100:64,mps:100",
        gres_used="gpu:h100:3(IDX:0-1,3),shard:h100:0(0/8,0/8)",
        features="ib,nvlink",
        partitions=["p"],
        reason="a|b",
    ) == Node("n1", NodeState.DRAINING, 16, 16000, (Gpus(8, "h100"),), 3, ("ib", "nvlink"), ("p",), "a|b")


def test_an_untyped_node_has_no_model():
    found = node(gres="gpu:4", gres_used="gpu:(null):2(IDX:0-1)")
    assert (found.gpus, found.gpus_used) == ((Gpus(4),), 2)


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        (["IDLE", "CLOUD", "POWERED_DOWN"], "up"),
        (["IDLE", "MAINTENANCE"], "draining"),
        (["DOWN", "DRAIN"], "down"),
        (["IDLE", "NOT_RESPONDING"], "down"),
        (["UNKNOWN"], "down"),
    ],
)
def test_node_flags_reduce_to_one_state(flags, state):
    assert node(state=flags).state == state
