"""Service levels: the events that are recorded, their sums, and the error budget."""
