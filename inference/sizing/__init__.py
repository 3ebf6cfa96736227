"""How much GPU memory a model takes, and which GPUs have it. Nothing here imports Django."""
