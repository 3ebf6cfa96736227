"""Talking to BMCs and reading GPUs. Nothing here imports Django."""
