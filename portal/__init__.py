"""How people get at it."""
