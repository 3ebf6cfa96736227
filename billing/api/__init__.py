"""REST endpoints. They call actions, and hold no rules of their own."""
