"""The tenant portal. Pages call actions, and hold no rules of their own."""
