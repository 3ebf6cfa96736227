"""Emergencies of power, and nodes that sleep."""
