"""Reading what DCGM's exporter, nvidia-smi and rocm-smi say of a node's GPUs."""
