"""The driver for a member that is another Moorage, and is reached through its REST API."""
