"""Live updates: what changed goes through the channel layer to each open page's WebSocket."""
