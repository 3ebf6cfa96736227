#!/bin/bash
#SBATCH --job-name=training
#SBATCH --gpus=1
#SBATCH --time=30
#SBATCH --signal=B:USR1@60

# This fits a line to made-up points, so it needs no library. Put your own model in its place.
# MOORAGE_STATE_DIR is kept when the job is preempted and starts again.
# With exec, it is Python that hears USR1, the warning that the job must stop soon.
exec python3 -u - <<'PYTHON'
import json, os, pathlib, random, signal, sys

EPOCHS = int(os.environ.get("EPOCHS", 20))
checkpoint = pathlib.Path(os.environ["MOORAGE_STATE_DIR"], "checkpoint.json")
warnings = []
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda number, frame: warnings.append(number))

state = {"epoch": 0, "slope": 0.0, "offset": 0.0}
if checkpoint.exists():
    state = json.loads(checkpoint.read_text())
    print("Resuming after epoch", state["epoch"])
print("GPUs:", os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES"))

data = random.Random(0)
points = [(x / 500, 3 * x / 500 + 1 + data.gauss(0, 0.1)) for x in range(-500, 500)]
while state["epoch"] < EPOCHS:
    loss = 0.0
    for x, y in points:
        error = state["slope"] * x + state["offset"] - y
        state["slope"] -= 0.001 * error * x
        state["offset"] -= 0.001 * error
        loss += error**2 / len(points)
    state["epoch"] += 1
    # Write, then rename: a job that is killed halfway leaves the last checkpoint whole.
    checkpoint.with_suffix(".new").write_text(json.dumps(state))
    checkpoint.with_suffix(".new").replace(checkpoint)
    print(f"epoch {state['epoch']}: loss {loss:.4f}")
    if warnings and state["epoch"] < EPOCHS:
        sys.exit("Saved, and stopped before the last epoch.")
print("The model is in", checkpoint)
PYTHON
