#!/bin/bash
#SBATCH --job-name=sweep
#SBATCH --array=0-5%2
#SBATCH --gpus=1
#SBATCH --time=15

# Six trials, two at a time, each with a GPU of its own. Keep --array as long as GRID.
# Put your own training in trial(). All tasks share MOORAGE_STATE_DIR.
exec python3 -u - <<'PYTHON'
import itertools, json, os, pathlib, random

GRID = list(itertools.product([0.0001, 0.001, 0.01], [2, 10]))  # learning rate, epochs


def trial(rate, epochs):
    data = random.Random(0)
    points = [(x / 500, 3 * x / 500 + data.gauss(0, 0.1)) for x in range(-500, 500)]
    slope = 0.0
    for x, y in points * epochs:
        slope -= rate * (slope * x - y) * x
    return sum((slope * x - y) ** 2 for x, y in points) / len(points)


task = int(os.environ["SLURM_ARRAY_TASK_ID"])
folder = pathlib.Path(os.environ["MOORAGE_STATE_DIR"])
result = folder / f"trial-{task}.json"
if not result.exists():  # after a restart, a finished trial isn't run again
    rate, epochs = GRID[task]
    outcome = {"rate": rate, "epochs": epochs, "loss": trial(rate, epochs)}
    result.with_suffix(".new").write_text(json.dumps(outcome))
    result.with_suffix(".new").replace(result)
print("This trial:", result.read_text())

finished = [json.loads(path.read_text()) for path in folder.glob("trial-*.json")]
print(f"Best of {len(finished)} so far:", min(finished, key=lambda outcome: outcome["loss"]))
PYTHON
