"""JupyterHub, with Moorage's authenticator, spawner and proxy. It imports no Django."""
