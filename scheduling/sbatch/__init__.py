"""Reads a batch script as `sbatch` does, and keeps only what Moorage may hand on to Slurm."""

from scheduling.sbatch.constraints import constraint_holds
from scheduling.sbatch.reader import read_job
from scheduling.sbatch.spec import Condition, Dependency, Directive, JobSpec, ScriptError, Shape
from scheduling.sbatch.text import decode_script
from scheduling.sbatch.values import parse_minutes

__all__ = [
    "Condition",
    "Dependency",
    "Directive",
    "JobSpec",
    "ScriptError",
    "Shape",
    "constraint_holds",
    "decode_script",
    "parse_minutes",
    "read_job",
]
