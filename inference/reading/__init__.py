"""Rows, read as the values that the gateway, the autoscaler and the pages take."""
