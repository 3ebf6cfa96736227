#!/bin/bash
#SBATCH --job-name=evaluation
#SBATCH --gpus=1
#SBATCH --time=15

# Set CHECKPOINT to the file that the training template wrote. Without it, this scores an example.
# To start when the training has succeeded, give it the dependency afterok:WORKLOAD.
# Put your own model in predict(), and your own test set in CASES.
exec python3 -u - <<'PYTHON'
import json, os, pathlib

CASES = [(x / 50, 3 * x / 50 + 1) for x in range(-50, 50)]  # input, expected
source = os.environ.get("CHECKPOINT")
model = json.loads(pathlib.Path(source).read_text()) if source else {"slope": 2.8, "offset": 1.0}


def predict(x):
    return model["slope"] * x + model["offset"]


folder = pathlib.Path(os.environ["MOORAGE_STATE_DIR"])
results = folder / "results.jsonl"
# After a restart it goes on from the last whole line.
kept = results.read_bytes().split(b"\n")[:-1] if results.exists() else []
with results.open("a", buffering=1) as lines:
    lines.truncate(sum(len(line) + 1 for line in kept))
    for x, expected in CASES[len(kept):]:
        print(json.dumps({"input": x, "expected": expected, "output": predict(x)}), file=lines)

rows = [json.loads(line) for line in results.read_text().splitlines()]
error = sum(abs(row["output"] - row["expected"]) for row in rows) / len(rows)
(folder / "metrics.json").write_text(json.dumps({"cases": len(rows), "mean_error": error}))
print(f"{len(rows)} cases, mean error {error:.4f}. The results are in {folder}")
PYTHON
