"""How many replicas each endpoint should have, and which. Nothing here imports Django."""
