"""Service levels, and the events that they are measured from."""
