"""Backups, rotation of the secret key, retention, and personal data. They concern every app."""
