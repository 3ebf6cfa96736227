"""Usage and charges as files."""
