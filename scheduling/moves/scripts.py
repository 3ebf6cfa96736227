"""What a movable job runs around its own script, which waits in its control folder."""

import re
import shlex
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from federation.slurm.launch import Launch
from scheduling.models import Workload
from scheduling.sbatch import JobSpec

HELPER = "moorage_handoff"
# With no seconds, it is sent only when the job is preempted.
WARN_THE_SCRIPT = "--signal=B:USR1@0"

# The script takes this shell's place, so it gets the signals that are sent to the batch job.
GATE = """#!/bin/bash
say() {{
    echo "{{\\"word\\": \\"$1\\", \\"move\\": {move}}}" >"$MOORAGE_MOVE_DIR/status.new"
    mv "$MOORAGE_MOVE_DIR/status.new" "$MOORAGE_MOVE_DIR/status.json"
}}
say ready
until grep -qs '"order": "\\(work\\|save\\)"' "$MOORAGE_MOVE_DIR/orders.json"; do sleep 0.1; done
say running
exec {run}
"""
# Slurm warns only this shell, and kills what is left of the job as soon as it exits.
SUPERVISOR = """#!/bin/bash
export PYTHONPATH="$MOORAGE_MOVE_DIR/lib${{PYTHONPATH:+:$PYTHONPATH}}"
trap 'stopping=1' TERM
trap {on_warning} {signal}
{run} <&0 &
script=$!
while kill -0 $script 2>/dev/null; do wait $script; done
wait $script
status=$?
while [[ $stopping && -e $MOORAGE_MOVE_DIR/busy ]]; do sleep 0.1; done
exit $status
"""


@dataclass(frozen=True, slots=True)
class Signal:
    name: str = "USR1"
    batch: bool = True  # it goes to the batch script, and not to the steps
    own: bool = False  # the script asked for it


def signal_of(spec: JobSpec) -> Signal:
    pattern = re.compile(r"--signal=(?:([BR]{1,2}):)?(?:SIG)?(\w+)", re.IGNORECASE)
    for found in filter(None, map(pattern.match, spec.options)):
        return Signal(found[2].upper(), "B" in (found[1] or "").upper(), own=True)
    return Signal()


@cache
def _helper() -> tuple[tuple[str, str], ...]:
    modules = sorted((path for path in files(HELPER).iterdir() if path.name.endswith(".py")), key=str)
    return tuple((f"lib/{HELPER}/{path.name}", path.read_text()) for path in modules)


def _command(script: str) -> str:
    """As the kernel reads the first line. The folder may be one from which nothing can be executed."""
    interpreter = script.partition("\n")[0].removeprefix("#!").strip().split(None, 1)
    return f'{shlex.join(interpreter)} "$MOORAGE_MOVE_DIR/script"'


def as_movable(launch: Launch, spec: JobSpec, method: str, orders: str, incoming_move: int | None) -> Launch:
    signal, script, placed = signal_of(spec), launch.script, [("orders.json", orders)]
    if method == Workload.Movable.HANDOFF:
        action = f"kill -{signal.name} $script" if signal.own else ': >"$MOORAGE_MOVE_DIR/warned"'
        script = SUPERVISOR.format(run=_command(script), signal=signal.name, on_warning=shlex.quote(action))
        placed += [("script", launch.script), *_helper()]
    elif incoming_move:
        script = GATE.format(run=_command(script), move=incoming_move)
        placed.append(("script", launch.script))
    return replace(
        launch,
        script=script,
        # A second attempt must not empty a log that the first is still writing.
        options=(*launch.options, *[WARN_THE_SCRIPT] * (not signal.own), "--open-mode=append"),
        movable=True,
        incoming=incoming_move is not None,
        files=tuple(placed),
    )
