"""A whole Moorage site on one machine: databases, real Slurm clusters and Moorage's own processes."""
