"""Lending whole nodes to Kubernetes. Slurm holds each one for as long as it is lent."""
