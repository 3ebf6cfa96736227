"""The Slurm driver. Nothing outside this package sees Slurm's text or JSON."""
