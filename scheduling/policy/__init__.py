"""From contracts to what Slurm should enforce. Pure: no Django, no clock, no cluster."""
