"""The driver for a cluster's Kubernetes. It returns typed records, and imports no Django."""
