import random
import re

import pytest

from scheduling.sbatch import Condition, Dependency, Directive, ScriptError, read_job
from scheduling.sbatch.catalogue import OPTIONS, SHORT_NAMES


def read(header, **overrides):
    directives = [Directive(name.replace("_", "-"), value) for name, value in overrides.items()]
    return read_job(f"#!/bin/sh\n#SBATCH {header}\ntrue\n", directives)


def test_the_header_is_disarmed_and_the_body_is_untouched():
    body = "printf 'a\rb'\nsbatch <<'EOF'\n#SBATCH --gpus=8\nEOF\n"
    spec = read_job(f"#!/bin/sh\n#SBATCH -A other\n#SLURM -q high\n#SLURM settings\n{body}")
    assert spec.script == f"#!/bin/sh\n##SBATCH -A other\n##SLURM -q high\n##SLURM settings\n{body}"
    assert spec.policy == (Directive("account", "other", 2), Directive("qos", "high", 3))
    assert (spec.options, spec.notes) == ((), ())


@pytest.mark.parametrize("opening", ["\ufeff", "\n\n", "  "])
def test_the_scripts_own_interpreter_is_kept(opening):
    assert read_job(f"{opening}#!/usr/bin/python3\nprint()").script == "#!/usr/bin/python3\nprint()\n"


def test_lines_keep_their_numbers_when_an_interpreter_is_added():
    with pytest.raises(ScriptError, match=r"^Line 2: --time=1h isn't valid\. Give a time as minutes"):
        read_job("# train\r\n#SBATCH -t 1h\r\ntrue\r\n")


@pytest.mark.parametrize(
    ("header", "note"),
    [
        ("\nset -e\n#SBATCH -G8", "Line 4: #SBATCH lines from here on are ignored"),
        ("\n  #SBATCH -G8", "Line 3: this is a comment"),
        ("\n#PBS -l nodes=2", "Line 3: #PBS and #BSUB lines are ignored"),
        ("--container-image=nvcr.io#nvidia/pytorch", r"Write \# if it belongs"),
        ("--gpu-per-node=8", "Did you mean --gpus-per-node?"),
        ("--environment env.toml", "--environment=env.toml was dropped"),
        ("--export=ALL,TOKEN", "can't copy TOKEN from your shell"),
    ],
)
def test_what_is_ignored_gets_a_note(header, note):
    spec = read(header)
    assert [note in each for each in spec.notes] == [True]
    assert (spec.options, spec.shape.gpus) == ((), 0)


@pytest.mark.parametrize(
    "option",
    [
        *("--uid=0", "--gid 0", "--wrap=id", "-W", "-H", "--test-only", "--parsable", "--comment=x"),
        *("--priority=TOP", "--nice=-5", "--get-user-env", "--export-file=f", "--wckey=k", "-s", "--bb=x"),
        *("--cluster-constraint=x", "--exclusive=user", "--reboot", "-Q", "-F hosts", "--segment=4"),
    ],
)
def test_an_option_that_escapes_control_is_dropped(option):
    spec = read(f"{option} -c2")
    assert spec.options == ("--cpus-per-task=2",)
    assert re.fullmatch(r"Line 2: --\S+ was dropped: .+\.", *spec.notes)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("-n1\n#SBATCH hetjob", "Line 3: 'hetjob' starts a heterogeneous job"),
        ("-n1 : -n2", "heterogeneous"),
        ("\u2013\u2013nodes=2", "retype its dashes"),
        ("--nodes\xa02", "retype its dashes"),
        ("-n1\n\xa0\n#SBATCH -G8", r"Line 3: the invisible character \xa0 ends the header"),
        ("-n1\n\x1b[1m#SBATCH -G8", r"Line 3: the invisible character \x1b ends the header"),
        ("--job-name = x", "with no spaces"),
        ("-mem=4G", "Write --mem."),
        ("--job-name\n#SBATCH --gpus=1", "Line 2: --job-name needs a value"),
        ("--nodes=$N", "Shell variables aren't expanded"),
        ("--gres=gpu:a100:1,gpu:h100:1", "one GPU model"),
        ("--gres=gpu:a100:1\n#SBATCH -G h100:1", "--gres=gpu:a100:1 (line 2) don't name the same GPU model"),
        ("--gres=shard:1", "whole GPUs"),
        ("--gres=gres:gres:gpu", "Give name[:model][:count]"),
        ("-a 0-999999999999999", "at most 100,000 tasks"),
        ("-N 2000000000 --gres=gpu:8", "more in total"),
        ("-n 2000000 --mem-per-cpu=1T", "more in total"),
        ("-n " + "9" * 5000, "whole number"),
        ("-w n[1-999999999]", "at most 65536 nodes"),
        ("-w ./hosts", "A file of names"),
        ("-w n[01-03] -x n02", "both name n02"),
        ("-d afterok:1,afterok:2?afterok:3", "not both"),
        ("-d singleton?afterok:3", "singleton can't"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_mistake_is_explained(header, message):
    with pytest.raises(ScriptError, match=re.escape(message)):
        read(header)


@pytest.mark.parametrize(
    ("script", "message"),
    [("", "empty"), ("\ufeff \r\n", "empty"), ("a\nb\0", "Line 2 holds a NUL"), ("a\ud800", "isn't Unicode")],
    ids=ascii,
)
def test_what_is_no_script_is_refused(script, message):
    with pytest.raises(ScriptError, match=message):
        read_job(script)


def test_fields_stay_out_of_the_options():
    spec = read(
        r"""-D /data -a [1,3-9:3]%2 --export=ALL,A=1,B=x=y --mail-type=fail --mail-type=begin --requeue """
        r"""--no-requeue --container-image=nvcr.io\#nvidia/pytorch:25.01 --container-mounts=/a:/b:ro """
        r"""--gres=nvme:100G,gpu:A100:2"""
    )
    assert spec.options == ("--container-mounts=/a:/b:ro", "--gres=gpu:2,nvme:100G")
    assert (spec.directory, spec.array, spec.array_tasks) == ("/data", "1,3-9:3%2", (1, 3, 6, 9))
    assert (spec.environment, spec.mail, spec.requeue) == ((("A", "1"), ("B", "x=y")), True, False)
    assert (spec.container_image, spec.gpu_model) == ("nvcr.io#nvidia/pytorch:25.01", "a100")


def test_tres_per_task_is_written_as_the_options_that_every_release_has():
    spec = read("-n2 --tres-per-task=cpu=4,gres/gpu:h100=2")
    assert spec.options == ("--ntasks=2", "--cpus-per-task=4", "--gpus-per-task=2")
    assert (spec.shape.gpus, spec.shape.cpus, spec.gpu_model) == (4, 8, "h100")


def test_an_implied_number_of_tasks_is_spelled_out():
    assert read("-N3 -c2 --gpus-per-task=2").options[-1] == "--ntasks=3"


def test_dependencies_name_jobs_and_workloads():
    spec = read("-d aftercorr:12:wabc123xyz,after:7_2+10,singleton,9")
    assert spec.dependencies == (
        Dependency(Condition.SUCCEEDED, "12"),
        Dependency(Condition.SUCCEEDED, "wabc123xyz"),
        Dependency(Condition.STARTED, "7_2"),
        Dependency(Condition.ENDED, "9"),
    )
    assert (spec.options, spec.any_dependency, len(spec.notes)) == (("--dependency=singleton",), False, 2)
    assert read("-d afterok:1?afternotok:2").any_dependency


def test_overrides_win_and_displace_their_rivals():
    spec = read("-J a -t 5 -G2 --mem-per-gpu=1G --cpus-per-gpu=2", job_name="b c", time="9", mem="2G")
    assert (spec.name, spec.minutes) == ("b c", 9)
    assert spec.options == ("--gpus=2", "--cpus-per-gpu=2", "--mem=2G")
    assert spec.notes == ("In the request: --mem=2G replaces --mem-per-gpu=1G (line 2).",)


@pytest.mark.parametrize(
    "overrides", [{"time": "1h"}, {"job_name": "a\nb"}, {"gpus": "-1"}, {"gpus": "1", "nodes": "2"}]
)
def test_a_bad_override_is_blamed_on_the_request(overrides):
    with pytest.raises(ScriptError, match=r"^In the request: "):
        read("", **overrides)


@pytest.mark.parametrize(
    ("header", "gpus", "options", "model"),
    [
        ("-N2 --gres=gpu:h100:8,nvme:1", "4", "--nodes=2 --gres=nvme:1 --gpus-per-node=2", "h100"),
        ("-N2 --gpus=h100:16", "3", "--nodes=2 --gpus=3", "h100"),
        ("-n4 --gpus-per-task=h100:1", "a100:2", "--ntasks=4 --gpus=2", "a100"),
        ("-N4 --gpus-per-node=8", "2", "--nodes=2 --gpus-per-node=1", ""),
        ("-G h100:2 --ntasks-per-gpu=2 --cpus-per-gpu=2 --mem-per-gpu=1G", "0", "", ""),
    ],
)
def test_an_override_of_gpus_replaces_every_count(header, gpus, options, model):
    spec = read(header, gpus=gpus)
    assert (" ".join(spec.options), spec.gpu_model) == (options, model)


def test_any_input_is_read_or_refused_and_never_crashes():
    chance = random.Random(7)
    sizes = [name for name in OPTIONS if re.match("nodes|ntasks|gpus|cpus|gres$|mem|sockets", name)]
    pieces = [*"0123489-:,%@*&|[]()'\"\\#=+? \t\r\n\xa0\u0663", "gpu", "h100", "G", "afterok:", "9" * 11]

    def value():
        if chance.random() < 0.7:
            return chance.choice(["0", "1", "2", "4", "8", "gpu:2", "h100:2", "1-3"])
        return "".join(chance.choices(pieces, k=chance.randrange(6)))

    def name():
        return chance.choice(sizes if chance.random() < 0.6 else list(OPTIONS))

    def option():
        forms = [f"--{name()}={value()}"] * 8 + [f"--{name()[:5]} {value()}", f"--{name()}"]
        return chance.choice([*forms, f"-{chance.choice(list(SHORT_NAMES))}{value()}"])

    accepted = 0
    for _ in range(6000):
        script = "".join(f"#SBATCH {option()}\n" for _ in range(chance.randrange(1, 5)))
        overrides = [Directive(chance.choice(["gpus", name()]), value()) for _ in range(chance.randrange(2))]
        try:
            spec = read_job(script, overrides)
        except ScriptError:
            continue
        accepted += 1
        shape, again = spec.shape, read_job(spec.script)
        assert 1 <= shape.nodes <= (shape.max_nodes or shape.nodes), script
        assert 0 <= shape.gpus_per_node <= shape.gpus < 2**31, script
        assert 1 <= shape.cpus_per_node <= shape.cpus < 2**31, script
        assert (again.options, again.policy, again.script) == ((), (), spec.script), script
    assert accepted > 500
