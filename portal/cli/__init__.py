"""The `moorage` command. It loads Django only for commands that run a server."""
