"""Which cluster gets a workload, and why. Pure: no Django, no clock, no cluster."""
