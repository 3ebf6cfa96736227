"""Signing in through a tenant's OpenID Connect providers."""
