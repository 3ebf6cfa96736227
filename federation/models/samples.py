"""A short history of readings, for charts."""
