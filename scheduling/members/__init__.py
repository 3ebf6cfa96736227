"""A federation of federations. `offering` and `api` are a member's side; the rest is the side that sends."""
