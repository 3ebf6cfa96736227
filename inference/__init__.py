"""Which models answer, and for whom."""
