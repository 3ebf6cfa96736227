"""From signals to incidents, and from an incident to a node that works. Nothing here imports Django."""
