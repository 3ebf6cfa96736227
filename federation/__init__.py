"""What we have, and whether it is well."""
