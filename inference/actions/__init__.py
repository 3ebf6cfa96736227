"""State changes. Each is one named, transactional function."""
