"""The pages on which members ask for things, and owners decide."""
