#!/bin/bash
#SBATCH --job-name=train
#SBATCH --gpus=1
#SBATCH --time=30

# moorage submit examples/train.sh --project P --movable handoff --env TRAIN_PROGRAM="$PWD/examples/train.py"
#
# A move runs this script again from its first line, on the other cluster, so train.py and a Python with
# PyTorch must be at the same paths there. Moorage puts moorage_handoff on PYTHONPATH.
exec "${TRAIN_PYTHON:-python3}" "${TRAIN_PROGRAM:?Give the full path of train.py}" \
    --device "${TRAIN_DEVICE:-cpu}" --steps "${TRAIN_STEPS:-600}" --step-seconds "${TRAIN_STEP_SECONDS:-0.2}" "$@"
