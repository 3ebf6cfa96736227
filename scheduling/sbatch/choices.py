"""Decides which directives count: each is checked, some are dropped, and the last of a kind wins."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches

from scheduling.sbatch.catalogue import OPTIONS, Arity, Fate
from scheduling.sbatch.gres import parse_gpus, parse_tres_per_task
from scheduling.sbatch.messages import about, blaming, cited
from scheduling.sbatch.spec import Directive, ScriptError
from scheduling.sbatch.values import parse_nice

MAX_VALUE_LENGTH = 16384

Choices = dict[str, Directive]

_OPPOSITES = (
    ("requeue", "no-requeue"),
    ("container-writable", "container-readonly"),
    *((f"container-{name}", f"no-container-{name}") for name in ("mount-home", "remap-root", "entrypoint")),
)
# sbatch refuses two of a group, but one from the request displaces the header's.
_RIVALS = (("mem", "mem-per-cpu", "mem-per-gpu"), ("cpus-per-task", "cpus-per-gpu"))


def choose(directives: Iterable[Directive], notes: list[str]) -> Choices:
    chosen: Choices = {}
    for directive in _usable(directives, notes):
        name = directive.name
        if name == "mail-type" and name in chosen and directive.line is not None:
            # The one option whose repeats add up.
            directive = replace(directive, value=f"{chosen[name].value},{directive.value}")
        if name == "gpus" and name in chosen and directive.line is None:
            directive = _keeping_model(directive, chosen[name])
        for other in _group(name, _OPPOSITES):
            chosen.pop(other, None)
        for other in _group(name, _RIVALS):
            if other != name and (rival := chosen.pop(other, None)):
                if directive.line is not None or rival.line is None:
                    raise ScriptError(f"{about(directive)} can't be used with {cited(rival)}. Remove one.")
                notes.append(f"{about(directive)} replaces {cited(rival)}.")
        chosen[name] = directive
    return chosen


def value_of(chosen: Choices, name: str) -> str:
    return (chosen[name].value or "") if name in chosen else ""


def _keeping_model(override: Directive, earlier: Directive) -> Directive:
    wanted, model = parse_gpus(override.value or ""), parse_gpus(earlier.value or "").model
    return replace(override, value=f"{model}:{wanted.count}") if model and not wanted.model else override


def _group(name: str, groups: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return next((group for group in groups if name in group), ())


def _usable(directives: Iterable[Directive], notes: list[str]) -> Iterator[Directive]:
    for directive in directives:
        if directive.name not in OPTIONS:
            close = get_close_matches(directive.name[:40].lower(), OPTIONS, n=1, cutoff=0.75)
            hint = f" Did you mean --{close[0]}?" if close else ""
            notes.append(f"{about(directive)} was dropped: it isn't a standard sbatch option.{hint}")
            continue
        _check(directive)
        if reason := _reason_to_drop(directive):
            notes.append(f"{about(directive)} was dropped: {reason}.")
        elif directive.name == "tres-per-task":
            pairs = parse_tres_per_task(directive.value or "")
            yield from _usable((Directive(name, value, directive.line) for name, value in pairs), notes)
        else:
            yield directive


def _check(directive: Directive) -> None:
    option, value = OPTIONS[directive.name], directive.value
    if value is None:
        if option.arity is Arity.VALUE:
            raise ScriptError(f"{about(directive)} needs a value. Write --{directive.name}=VALUE.")
        return
    if option.fate is Fate.DROPPED:
        return
    with blaming(directive):
        if option.arity is Arity.FLAG:
            raise ScriptError(f"It takes no value. Write --{directive.name} alone.")
        if len(value) > MAX_VALUE_LENGTH:
            raise ScriptError(f"Keep it to {MAX_VALUE_LENGTH} characters.")
        if any(c < " " or "\ud800" <= c <= "\udfff" for c in value):
            raise ScriptError("Remove the control characters from it.")
        option.check(value)


def _reason_to_drop(directive: Directive) -> str:
    if directive.name == "nice" and directive.value and parse_nice(directive.value) < 0:
        return OPTIONS["priority"].reason
    if directive.name == "exclusive" and directive.value in ("user", "mcs", "topo"):
        return "it would keep others off resources that the job doesn't hold. Use plain --exclusive"
    return OPTIONS[directive.name].reason
