"""What the web process asks of browsers, and the most that it takes from anyone."""
