"""Imported accounting, and the ledger's checks against Slurm."""
