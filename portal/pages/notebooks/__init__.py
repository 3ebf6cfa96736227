"""Choosing, waiting for, opening and stopping one's notebook."""
