"""From an inventory of hosts to a running Slurm cluster. It runs in the operator's command."""
