"""Telling integrators what has happened: signed, at least once, and only where a tenant may reach."""
