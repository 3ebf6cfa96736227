"""What workloads do with their GPUs."""
