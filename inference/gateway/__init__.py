"""The OpenAI-compatible gateway: a bare ASGI app that imports no Django."""
