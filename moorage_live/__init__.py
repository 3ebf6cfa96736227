"""Moves a program that knows nothing of Moorage to another job, with CRIU. See docs/live-node.md.

It is copied into jobs, so it needs only the standard library of Python 3.8, and moorage_handoff.
"""
