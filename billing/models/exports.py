"""Exports that run on a schedule."""
