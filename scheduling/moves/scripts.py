"""What a movable job runs around its own script, which waits in its control folder."""

import json
import re
import shlex
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from federation.slurm.launch import Launch
from scheduling.models import Workload
from scheduling.sbatch import JobSpec

HANDOFF_HELPER, LIVE_HELPER = "moorage_handoff", "moorage_live"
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
# What the program holds open must be at the same path wherever it goes, and only the state folder is.
# The supervisor is isolated from the user's Python settings, and from the modules in their directory.
LIVE = """#!/bin/bash
script=$MOORAGE_STATE_DIR/.moorage-script
if ! cmp -s "$MOORAGE_MOVE_DIR/script" "$script" && {starts_anew}; then
    cp "$MOORAGE_MOVE_DIR/script" "$script.new" && mv "$script.new" "$script" || exit
fi
{enter}
for python in python3 python3.{{14..8}}; do
    "$python" -IS -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null &&
        exec "$python" -I -c {supervise} "$MOORAGE_MOVE_DIR/lib" {run}
done
echo {without_python} >"$MOORAGE_MOVE_DIR/status.json"
{starts_anew} && exec {run}
"""
SUPERVISE = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); "
    f'runpy.run_module("{LIVE_HELPER}", run_name="__main__", alter_sys=True)'
)
NO_PYTHON = "It has no Python 3.8 or later on the job's PATH."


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
def _helper(package: str) -> tuple[tuple[str, str], ...]:
    folder = Path(str(files(package)))
    modules = sorted(folder.rglob("*.py"))
    return tuple((f"lib/{path.relative_to(folder.parent)}", path.read_text()) for path in modules)


def _command(script: str, path: str = "$MOORAGE_MOVE_DIR/script") -> str:
    """As the kernel reads the first line. The folder may be one from which nothing can be executed."""
    interpreter = script.partition("\n")[0].removeprefix("#!").strip().split(None, 1)
    return f'{shlex.join(interpreter)} "{path}"'


def _live(launch: Launch, incoming_move: int | None) -> str:
    word = "failed" if incoming_move else "working"
    status = {"word": word, "move": incoming_move, "abilities": {"why_not": NO_PYTHON}}
    return LIVE.format(
        starts_anew="false" if incoming_move else "true",
        enter="" if launch.directory.startswith(("/", "~")) else 'cd "$MOORAGE_STATE_DIR" || exit',
        supervise=shlex.quote(SUPERVISE),
        run=_command(launch.script, "$script"),
        without_python=shlex.quote(json.dumps(status)),
    )


def as_movable(launch: Launch, spec: JobSpec, method: str, orders: str, incoming_move: int | None) -> Launch:
    signal, script, placed = signal_of(spec), launch.script, [("orders.json", orders)]
    options = [WARN_THE_SCRIPT] * (not signal.own)
    if method == Workload.Movable.LIVE:
        script, options = _live(launch, incoming_move), ["--nodes=1"]
        placed += [("script", launch.script), *_helper(HANDOFF_HELPER), *_helper(LIVE_HELPER)]
    elif method == Workload.Movable.HANDOFF:
        action = f"kill -{signal.name} $script" if signal.own else ': >"$MOORAGE_MOVE_DIR/warned"'
        script = SUPERVISOR.format(run=_command(script), signal=signal.name, on_warning=shlex.quote(action))
        placed += [("script", launch.script), *_helper(HANDOFF_HELPER)]
    elif incoming_move:
        script = GATE.format(run=_command(script), move=incoming_move)
        placed.append(("script", launch.script))
    return replace(
        launch,
        script=script,
        # A second attempt must not empty a log that the first is still writing.
        options=(*launch.options, *options, "--open-mode=append"),
        movable=True,
        incoming=incoming_move is not None,
        files=tuple(placed),
    )
