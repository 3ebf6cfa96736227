"""What may move live, and what Moorage makes of the nodes' abilities. The fleet is only rows."""

import json
import shutil
import subprocess
from datetime import timedelta

import pytest
from django.core.cache import cache

from federation.models import Cluster, Volume
from scheduling.actions import triggering
from scheduling.actions.moving import move_workload
from scheduling.models import Cause, Move
from scheduling.moves.abilities import Abilities, mismatch
from scheduling.moves.live import STARTS_STEPS
from scheduling.moves.orders import Report
from scheduling.site.sending import launch_of
from scheduling.waits import BEING_PREEMPTED
from tenants.errors import Conflict, Refused
from tests.support.move_rows import FIGURES, Sides
from tests.support.moves import join_up
from tests.support.rows import end, fresh, only_on, run
from tests.support.world import add_cluster

pytestmark = pytest.mark.usefixtures("unscoped")

NODE = {
    "why_not": "",
    "machine": "x86_64",
    "kernel": "6.1.0",
    "criu": "4.1.1",
    "key": "ab12",
    "cpu_flags": ["avx2", "sse4_2"],
    "gpu": "NVIDIA H100",
    "gpu_driver": "570.86",
}


def node(**changes):
    return Abilities.read(NODE | changes)


@pytest.fixture
def acme(world):
    add_cluster("older", {"a100": 1})
    add_cluster("renamed", {"nvidia_h100_80gb_hbm3": 1})
    join_up()
    return world.customer("acme", burst=64)


def running(acme, abilities=NODE, **fields):
    workload = only_on(
        "hq", acme, **{"movable": "live", "gpus": 2, "gpu_model": "h100", "time": "600"} | fields
    )
    report = Report.read(json.dumps({"word": "working", "abilities": abilities}).encode())
    run(workload, ago=timedelta(minutes=10)).attempts.update(report=report.as_json())
    return workload


def refusal(acme, workload, to):
    with pytest.raises(Conflict) as refused:
        move_workload(acme.member, workload, to)
    assert fresh(workload).state == "running"
    return str(refused.value)


def test_what_no_live_move_could_take_is_refused_at_submission(acme):
    for fields, words in [
        ({"script": "#!/bin/bash\n#SBATCH --nodes=2\n./train"}, "one node, and this asks for 2"),
        ({"container_image": "ubuntu"}, "can't take a container"),
        ({"script": "#!/bin/bash\ncd data && srun ./train"}, "without srun"),
        ({"gpus": 1, "gpu_model": "1g.10gb"}, "MIG slice"),
    ]:
        with pytest.raises(Refused, match=f"{words}.*handoff or checkpoint"):
            acme.submit(movable="live", **fields)
    with pytest.raises(Refused, match="can never run"):
        acme.submit(movable="live", script="#!/bin/bash\n#SBATCH --gpus=h100:16\n./train")


def test_srun_counts_only_as_a_command():
    steps = ["srun a", "  exec /usr/bin/srun -n1 a", "x=$(srun a)", "if a; then srun b; fi", "time srun a"]
    others = ["# srun a", "echo without srun here", "./mysrun a", "a # then srun b", "srun_like a"]
    assert [line for line in steps + others if STARTS_STEPS.search(line)] == steps


def test_a_live_move_goes_through_every_phase_and_shows_its_transport(world, acme):
    workload = running(acme)
    move_workload(acme.member, workload, "campus")
    sides = Sides(workload).allocate()
    assert (sides.move.method, sides.move.destination.order) == ("live", "receive")
    sides.says("destination", "ready", abilities=node(cpu_flags=["avx2", "sse4_2", "avx512f"], criu="4.2"))
    assert (sides.move.phase, sides.move.source.order) == ("copy", "send")
    sides.says("source", "handed_over", transport="rdma", pause_seconds=1.5, **FIGURES)
    sides.says("destination", "confirmed").ends("source")
    (shown,) = world.api(acme.member).get(f"/api/v1/workloads/{workload.pk}/").json()["moves"]
    wanted = {"method": "live", "phase": "done", "transport": "rdma", "encrypted": True, "pause_seconds": 1.5}
    assert shown.items() >= wanted.items()


@pytest.mark.parametrize(
    ("there", "here", "reason"),
    [
        ("The link was closed.", "It has a socket open.", "The source gave up. It has a socket open."),
        ("The link was closed.", "The move was called off.", "The destination gave up. The link was closed."),
        (
            "It lacks a file.",
            "The destination failed: It lacks a file.",
            "The destination gave up. It lacks a file.",
        ),
    ],
)
def test_the_reason_is_that_of_the_side_that_knows_it_whichever_is_heard_first(acme, there, here, reason):
    workload = running(acme)
    move_workload(acme.member, workload, "campus")
    sides = Sides(workload).allocate().says("destination", "ready", abilities=node())
    sides.says("destination", "failed", error=there).ends("destination").says("source", "stayed", error=here)
    assert (sides.move.phase, sides.move.reason) == ("failed", reason)


def test_a_move_is_refused_for_what_the_source_has_said_or_has_not(acme):
    assert "not yet said" in refusal(acme, running(acme, None), "campus")
    assert "no helper" in refusal(acme, running(acme, NODE | {"why_not": "It has no helper."}), "campus")
    assert not Move.objects.exists()


def test_it_moves_only_to_the_same_chip_whatever_the_site_calls_it(acme):
    workload = running(acme, gpu_model="", script="#!/bin/bash\n#SBATCH --constraint=h100\n./train")
    assert "has no h100-sxm. Work that is submitted with --movable handoff" in refusal(
        acme, workload, "older"
    )
    assert move_workload(acme.member, running(acme), "renamed").destination.gpu_model.startswith("nvidia")


def test_without_a_volume_it_moves_only_within_its_cluster(acme):
    Volume.objects.all().delete()
    workload = running(acme)
    assert "a volume that both clusters mount" in refusal(acme, workload, "campus")
    assert move_workload(acme.member, workload, "hq").to.name == "hq"


@pytest.mark.parametrize(
    ("there", "words"),
    [
        ({"why_not": "It has no CRIU."}, "no CRIU"),
        ({"key": "cd34"}, "another /etc/moorage/live.key"),
        ({"machine": "aarch64"}, "is aarch64"),
        ({"cpu_flags": ["sse4_2"]}, "lacks avx2,"),
        ({"criu": "3.17.1"}, "older than"),
        ({"gpu": "NVIDIA H200"}, "handoff or checkpoint"),
        ({"gpu_driver": "580.1"}, "driver is 580.1"),
    ],
)
def test_each_difference_between_nodes_that_matters_is_named(there, words):
    assert words in mismatch(node(), node(**there))
    assert not mismatch(node(gpu=""), node(kernel="6.8", cpu_flags=["avx2", "sse4_2"], gpu_driver="1"))


def test_an_unfit_node_fails_the_move_before_the_source_is_touched_and_is_not_chosen_again(acme):
    workload = running(acme)
    first = move_workload(acme.member, workload).to
    sides = Sides(workload).allocate().says("destination", "ready", abilities=node(key="cd34"))
    move = sides.ends("destination").move
    assert (move.phase, move.source.order, "disturb" in move.acts) == ("failed", "work", False)
    assert "another /etc/moorage/live.key" in move.reason
    Cluster.objects.exclude(pk=first.pk).update(membership="cordoned")
    assert f"It has tried {first}. Its node has another" in refusal(acme, workload, "")
    assert move_workload(acme.member, workload, first.name).to == first


def test_a_drain_and_a_preemption_move_only_what_can_move(acme):
    unable, drained, preempted = running(acme, NODE | {"why_not": "No helper."}), running(acme), running(acme)
    preempted.attempts.update(reason=BEING_PREEMPTED)
    Cluster.objects.filter(name="hq").update(membership="draining")
    cache.clear()
    triggering.leave_what_drains()
    unable.attempts.update(reason=BEING_PREEMPTED)
    triggering.move_instead_of_preempting()
    moved = dict(Move.objects.values_list("workload", "trigger"))
    assert moved == {drained.pk: "cluster_drain", preempted.pk: "preemption"}
    assert [workload.attempts.get(number=1).order for workload in (unable, preempted)] == ["work", "work"]


def test_it_saves_nothing_so_it_gets_no_warning_and_no_requeue_is_kept(acme):
    workload = running(acme, script="#!/bin/bash\n#SBATCH --no-requeue\n./train")
    options = launch_of(workload.attempts.get(), workload.cluster).options
    assert ("--nodes=1" in options, [option for option in options if "signal" in option]) == (True, [])
    assert end(workload, Cause.PREEMPTED).finished


def test_on_a_node_with_no_python_the_program_runs_in_its_state_folder_and_says_why_it_stays(acme, tmp_path):
    workload = running(acme, script='#!/bin/sh\necho "$0 in $PWD"; exit 3')
    launch = launch_of(workload.attempts.get(), workload.cluster)
    control, state, path = (tmp_path / name for name in ("control", "state", "bin"))
    for folder in control, state, path:
        folder.mkdir()
    for name in "cmp", "cp", "mv":
        (path / name).symlink_to(shutil.which(name))
    (control / "script").write_text(dict(launch.files)["script"])
    environment = {"PATH": str(path), "MOORAGE_MOVE_DIR": str(control), "MOORAGE_STATE_DIR": str(state)}
    done = subprocess.run(["/bin/bash", "-c", launch.script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, f"{state}/.moorage-script in {state}\n")
    assert "no Python 3.8" in Report.read((control / "status.json").read_bytes()).abilities.why_not


def test_a_report_is_bounded_and_has_no_new_key_that_it_does_not_need():
    odd = {
        "transport": ["rdma"],
        "abilities": {"why_not": "\0x" * 999, "cpu_flags": [1, {}, "avx"], "key": 7},
    }
    report = Report.read(json.dumps(odd).encode())
    assert (report.transport, report.abilities) == ("", Abilities(why_not="x" * 150, cpu_flags=("avx",)))
    assert not {"transport", "abilities"} & Report(word="working").as_json().keys()
