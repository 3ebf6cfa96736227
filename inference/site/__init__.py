"""What a site worker does for replicas."""
