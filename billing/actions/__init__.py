"""Each state change is one named, transactional function here."""
