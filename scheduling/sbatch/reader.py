"""Reads a script and a request's overrides into a JobSpec."""

from collections.abc import Sequence
from dataclasses import replace

from scheduling.sbatch.arguments import read_directives, with_full_name
from scheduling.sbatch.arrays import parse_array
from scheduling.sbatch.catalogue import OPTIONS, Fate
from scheduling.sbatch.choices import Choices, choose, value_of
from scheduling.sbatch.dependencies import parse_dependency
from scheduling.sbatch.gpus import settle_gpus
from scheduling.sbatch.header import split_header
from scheduling.sbatch.messages import about, cited, shown
from scheduling.sbatch.shape import measure
from scheduling.sbatch.spec import Directive, JobSpec, ScriptError
from scheduling.sbatch.values import parse_exports, parse_hosts, parse_minutes

_MAIL_AT_END = frozenset({"END", "FAIL", "ALL", "TIME_LIMIT"})


def read_job(script: str, overrides: Sequence[Directive] = ()) -> JobSpec:
    """Overrides act like sbatch's command line: they win over the header, and get the same checks."""
    notes: list[str] = []
    words, plain_script = split_header(script, notes)
    requested = [with_full_name(replace(override, line=None)) for override in overrides]
    chosen = choose([*read_directives(words), *requested], notes)
    _check_hosts(chosen)

    array_tasks = parse_array(value_of(chosen, "array")) if "array" in chosen else ()
    gpu_model = settle_gpus(chosen, notes)
    shape = measure(chosen, notes, copies=len(array_tasks) or 1)
    waits = parse_dependency(value_of(chosen, "dependency"))
    notes += (f"{about(chosen['dependency'])} {change}" for change in waits.changes)
    environment = _environment(chosen, notes)
    mail_types = set(value_of(chosen, "mail-type").upper().split(","))

    options = [
        f"--{name}" if directive.value is None else f"--{name}={directive.value}"
        for name, directive in chosen.items()
        if OPTIONS[name].fate is Fate.PASSED
    ]
    if "gpus-per-task" in chosen and "ntasks" not in chosen:
        # 22.05 works the number of tasks out in some mixes of options, and refuses the job in others.
        options.append(f"--ntasks={shape.gpus // int(value_of(chosen, 'gpus-per-task'))}")
    if waits.singleton:
        options.append("--dependency=singleton")
    return JobSpec(
        script=plain_script,
        shape=shape,
        options=tuple(options),
        name=value_of(chosen, "job-name"),
        gpu_model=gpu_model,
        minutes=_minutes(chosen),
        array=value_of(chosen, "array").replace("[", "").replace("]", ""),
        array_tasks=array_tasks,
        dependencies=waits.dependencies,
        any_dependency=waits.any_one,
        constraint=value_of(chosen, "constraint"),
        nodelist=value_of(chosen, "nodelist"),
        exclude=value_of(chosen, "exclude"),
        directory=value_of(chosen, "chdir"),
        stdout=value_of(chosen, "output"),
        stderr=value_of(chosen, "error"),
        requeue=True if "requeue" in chosen else False if "no-requeue" in chosen else None,
        mail=bool(mail_types & _MAIL_AT_END) and "NONE" not in mail_types,
        environment=environment,
        container_image=value_of(chosen, "container-image"),
        policy=tuple(directive for name, directive in chosen.items() if OPTIONS[name].fate is Fate.POLICY),
        notes=tuple(dict.fromkeys(notes)),
    )


def _minutes(chosen: Choices) -> int | None:
    limit, least = (parse_minutes(value_of(chosen, name) or "0") for name in ("time", "time-min"))
    if limit and least and least > limit:
        raise ScriptError(f"{about(chosen['time-min'])} is longer than {cited(chosen['time'])}. Lower it.")
    return limit


def _check_hosts(chosen: Choices) -> None:
    if both := parse_hosts(value_of(chosen, "nodelist")) & parse_hosts(value_of(chosen, "exclude")):
        raise ScriptError(
            f"{about(chosen['nodelist'])} and {cited(chosen['exclude'])} both name {shown(min(both))}. "
            "Remove it from one of them."
        )


def _environment(chosen: Choices, notes: list[str]) -> tuple[tuple[str, str], ...]:
    variables = parse_exports(value_of(chosen, "export"))
    if unset := [name for name, value in variables.items() if value is None]:
        notes.append(
            f"{about(chosen['export'])} can't copy {shown(', '.join(unset))} from your shell, which "
            "Moorage doesn't see. Write NAME=VALUE."
        )
    return tuple((name, value) for name, value in variables.items() if value is not None)
