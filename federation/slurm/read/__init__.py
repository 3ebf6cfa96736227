"""Readers that turn what Slurm's commands print into records, or raise `Unreadable`."""
