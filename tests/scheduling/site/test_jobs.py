"""Workloads on real Slurm."""

import os
import stat
from pathlib import Path

from django.core import mail
from django.db.models import Sum

from scheduling.actions.mailing import mail_endings
from scheduling.actions.policy import set_tier_times
from scheduling.actions.stopping import cancel_workload
from scheduling.actions.submitting import resubmit_workload
from scheduling.models import Attempt, Workload
from tenants.models import ChangeRequest
from tenants.tiers import Tier
from tests.support.lab import LONG_NAME


def test_a_script_with_windows_line_ends_runs_unchanged_in_its_own_project(lab):
    globex = lab.customer("globex", reserved={"h100": 8}, agree=False)
    acme = lab.customer()
    script = f"""#!/bin/bash
#SBATCH --job-name=train # a comment
#SBATCH --nodes=2 --gres=gpu:h100:2 --time=5
#SBATCH -A {globex.account} --qos={lab.qos(globex, "guaranteed")} --reservation=theirs -p gpu_p5
#SBATCH --output=logs/%x-%j.out --error=logs/%x-%j.err --exclude=nid0001
#PBS -A {globex.account}
srun bash -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES' | sort
echo $SLURM_JOB_ACCOUNT $SLURM_JOB_QOS $MOORAGE_WORKLOAD "$GREETING"
touch "$MOORAGE_STATE_DIR/saved" && echo warned >&2
""".replace("\n", "\r\n")
    environment = {"GREETING": "a, 'b'\n$(c) é", "SBATCH_ACCOUNT": globex.account, "SBATCH_ARRAY_INX": "1-5"}
    workload = lab.reach(acme.submit(script=script, environment=environment), "succeeded")

    assert lab.output(workload).splitlines() == [
        "lab-h100-1 0,1",
        "lab-h100-2 0,1",
        f"{acme.account} {lab.qos(acme, 'flexible')} {workload.pk} a, 'b'",
        "$(c) é",
    ]
    assert lab.output(workload, "stderr") == "warned\n"
    assert (workload.gpus, workload.nodes, workload.minutes, workload.exit_code) == (4, 2, 5, 0)
    dropped = ("--account", "--qos", "--reservation", "--partition", "--exclude")
    assert [any(option in note for note in workload.notes) for option in dropped] == [True] * 5
    folder = Path(workload.attempts.get().directory)
    assert (folder / f"logs/train-{workload.slurm_job_id}.out").exists()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    request = ChangeRequest.objects.get(kind="submit")
    assert (request.requester, request.state, bool(request.rule)) == (str(acme.member), "applied", True)


def test_each_way_of_ending_has_its_exit_code_and_cause(lab):
    acme = lab.customer()
    failed = acme.submit(command="exit 3", notify=True, name="two\u2028lines")
    hungry = acme.submit(
        command="x=$(head -c 60M /dev/zero | tr '\\0' x); sleep 600; echo ${#x}", memory="20M"
    )
    killed = acme.submit(command="kill -9 $$")
    lost = acme.submit(directory="/nowhere")
    refused = acme.submit(script="#!/bin/sh\n#SBATCH --tmp=100T\ntrue\n")
    unopened = acme.submit(script="#!/bin/sh\n#SBATCH --input=/nowhere\ntrue\n")
    cancelled, slow = lab.reach(acme.submit(), "running"), lab.reach(acme.submit(time="1"), "running")
    cancel_workload(acme.member, cancelled)
    lab.run("scontrol", "update", f"JobId={slow.slurm_job_id}", "EndTime=now+1")

    assert (lab.reach(failed, "failed").cause, failed.exit_code) == ("error", 3)
    assert (lab.reach(hungry, "failed").cause, hungry.exit_code) == ("out_of_memory", 137)
    assert lab.reach(killed, "failed", "signal 9").cause == "error"
    assert lab.reach(lost, "failed", "/nowhere").cause == "rejected"
    assert lab.reach(cancelled, "cancelled", f"Cancelled by {acme.member}").cause == "cancelled"
    assert lab.reach(slow, "failed", "time limit").cause == "time_limit"
    assert lab.reach(refused, "failed", "Temporary disk").cause == "rejected"
    lab.reach(unopened, "failed", "could not launch")
    assert not Workload.objects.filter(origin="direct").exists()

    mail_endings()
    mail_endings()
    (message,) = mail.outbox
    assert (message.to, "Exit code: 3" in message.body) == ([acme.member.user.email], True)
    again = resubmit_workload(acme.member, failed)
    assert (again.pk != failed.pk, lab.reach(again, "failed").exit_code) == (True, 3)


def test_an_array_has_a_log_for_each_task_and_fails_if_one_does(lab):
    acme = lab.customer()
    command = "echo task $SLURM_ARRAY_TASK_ID; test $SLURM_ARRAY_TASK_ID != 2"
    good, bad = acme.submit(command=command, array="0-1"), acme.submit(command=command, array="1-3%2")
    lab.reach(good, "succeeded")
    lab.reach(bad, "failed", "Task 2: It exited with code 1")
    assert [lab.output(bad, task=task) for task in (1, 2, 3)] == ["task 1\n", "task 2\n", "task 3\n"]
    assert Workload.objects.count() == 2


def test_dependent_work_is_listed_while_it_waits_and_follows_its_parents_fate(lab):
    acme = lab.customer()
    parent = lab.reach(acme.submit(command="until test -e go; do sleep 0.1; done", gpus=0), "running")
    then = acme.submit(command="true", dependency=f"afterok:{parent}")
    otherwise = acme.submit(script=f"#!/bin/sh\n#SBATCH -d afternotok:{parent.slurm_job_id}\ntrue\n")
    direct_id = lab.sbatch(acme, f"--dependency=afterok:{parent.slurm_job_id}", command="true")
    lab.reach(then, "queued", f"Waiting for {parent} to succeed")
    direct = lab.until(Workload.objects.filter(slurm_job_id=direct_id).first, "the direct job to be listed")
    lab.reach(direct, "queued", "a job that it depends on")

    Path(parent.attempts.get().directory, "go").touch()
    lab.reach(then, "succeeded")
    lab.reach(direct, "succeeded")
    assert lab.reach(otherwise, "cancelled").cause == "dependency"


def test_exactly_one_party_restarts_a_preempted_job(lab):
    set_tier_times(lab.staff, Tier.RECLAIMABLE, grace_seconds=1)
    acme = lab.customer(reserved={"a100": 8})

    def victim(header):
        body = "echo run $MOORAGE_ATTEMPT; trap 'exit 1' USR1; sleep 600 & wait"
        script = f"#!/bin/bash\n#SBATCH {header}\n{body}\n"
        return acme.submit(script=script, tier="reclaimable", gpu_model="a100", gpus=2)

    ours, theirs, nobodys = victims = [victim(h) for h in ("--signal=B:USR1", "--requeue", "--no-requeue")]
    for workload in victims:
        lab.reach(workload, "running")
    owner = lab.reach(acme.submit(tier="guaranteed", gpus=8), "running")
    assert lab.reach(nobodys, "failed").cause == "preempted"
    lab.reach(ours, "queued")
    lab.reach(theirs, "queued")

    cancel_workload(acme.member, owner)
    assert [a.state for a in lab.reach(ours, "running").attempts.all()] == ["preempted", "running"]
    assert [a.state for a in lab.reach(theirs, "running").attempts.all()] == ["running"]
    lab.until(lambda: "run 2" in lab.output(ours), "the second attempt's output")
    assert lab.output(ours).startswith("run 1\n")
    assert len(lab.run("squeue", "-h").splitlines()) == 2


def test_gpus_are_counted_right_on_a_node_with_a_40_character_name(lab):
    acme = lab.customer()
    workload = lab.reach(acme.submit(gpus=3, gpu_model="a100"), "running")
    node = lab.cluster.nodes.get(name=LONG_NAME)
    assert (len(node.name), node.gpus, node.gpu_model, node.busy) == (40, 8, "a100", [0, 1, 2])
    assert workload.attempts.get().held == {LONG_NAME: [0, 1, 2]}


def test_a_log_that_cannot_be_written_falls_back_with_a_note(lab):
    acme = lab.customer()
    workload = lab.reach(
        acme.submit(script="#!/bin/sh\n#SBATCH -o checkpoints/%j/out.txt\necho hi\n"), "succeeded"
    )
    assert lab.output(workload) == "hi\n"
    assert "checkpoints/%j/out.txt can't be written" in workload.notes[0]


def test_container_options_reach_a_cluster_that_has_pyxis(lab, tmp_path):
    # Pyxis can't run here. This sbatch offers its options as Pyxis does, and hands the rest to the real one.
    shim = tmp_path / "sbatch"
    shim.write_text(f"""#!/bin/bash
export PATH={os.defpath}
[[ $1 == --help ]] && exec echo '      --container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH'
for word; do
    if [[ $word == --container-* ]]; then echo "$word" >> {tmp_path}/seen; else rest+=("$word"); fi
done
exec sbatch "${{rest[@]}}"
""")
    shim.chmod(0o755)
    lab.set_access(path=f"{tmp_path}:{os.defpath}")
    acme = lab.customer()
    lab.step()
    lab.reach(
        acme.submit(command="true", container_image="hub#team/torch:2", container_mounts="/a:/b"), "succeeded"
    )
    assert set((tmp_path / "seen").read_text().split()) == {
        "--container-image=hub#team/torch:2",
        "--container-mounts=/a:/b",
    }


def test_a_victim_that_exits_during_its_grace_time_is_preempted_and_runs_again(lab):
    set_tier_times(lab.staff, Tier.RECLAIMABLE, grace_seconds=600)
    acme = lab.customer(reserved={"a100": 8})

    def victim(header, body):
        script = f"#!/bin/bash\n#SBATCH {header}\n{body}\n"
        return acme.submit(script=script, tier="reclaimable", gpu_model="a100", gpus=1)

    step = "srun sh -c 'echo up; exec sleep 600'"
    restarted = [
        victim("-J exits-0", f"{step}; echo done"),
        victim("--requeue", step),
        victim("--array=1-2", f"{step}; echo done"),
        victim("--requeue --signal=B:USR1", "trap 'exit 0' USR1; echo up; sleep 600 & wait"),
    ]
    unaware = victim("-J unaware", "echo up; until test -e go; do sleep 0.1; done")
    lab.until(lambda: Attempt.objects.aggregate(gpus=Sum("gpus_held"))["gpus"] == 6, "every task to run")
    for workload in (*restarted, unaware):
        for task in (1, 2) if workload.array else (None,):
            lab.until(lambda w=workload, t=task: "up" in lab.output(w, task=t), "it to be ready")
    owner = acme.submit(tier="guaranteed", gpus=8)
    lab.reach(unaware, "running", "being preempted")
    Path(unaware.attempts.get().directory, "go").touch()
    lab.reach(unaware, "succeeded")
    lab.reach(owner, "running")

    cancel_workload(acme.member, owner)
    assert [lab.reach(w, "running").attempts.count() for w in restarted] == [2, 1, 1, 1]
    lab.until(
        lambda: lab.run("squeue", "-h", "-o", "%T").split() == ["RUNNING"] * 5, "every task to run again"
    )


def test_a_range_of_nodes_starts_within_the_tiers_limit(lab):
    acme = lab.customer(reserved={"h100": 4})
    workload = acme.submit(script="#!/bin/sh\n#SBATCH -N 1-2 --gres=gpu:4\ntrue\n", tier="guaranteed")
    assert "fewest nodes" in lab.reach(workload, "succeeded").notes[0]
