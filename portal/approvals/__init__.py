"""Asking for things and approving them. The kinds of request need every app, so they are here."""
